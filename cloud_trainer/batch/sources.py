"""The inputs of a batch job: profile files or the store. Both are streamed."""

import base64
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final, NamedTuple, Protocol

from cloud_trainer.service.store import Store
from edge_sdk.atomic import write_atomically
from edge_sdk.errors import ModelError, VoicekinError
from edge_sdk.model import Profile
from edge_sdk.user import User

FORMAT_VERSION: Final = 1
MAX_FILE_BYTES: Final = 2**16
PROFILE_SUFFIX: Final = ".json"


class BatchError(VoicekinError):
    """A batch job cannot start."""


class UserEntry(NamedTuple):
    """One user's serialized profile."""

    user: str
    profile: bytes
    error: str | None = None
    """Why the profile could not be read."""
    weights: bytes | None = None
    """The stored weights, if they were fitted for the requested bundle."""


class Source(Protocol):
    def count_users(self, space_id: str) -> int:
        """Return the number of users, or raise `BatchError` if there are none."""

    def iter_entries(self, space_id: str, bundle_id: str) -> Iterator[UserEntry]:
        """Yield each user once. An unreadable profile yields an entry with `error` set."""


@dataclass(frozen=True)
class DirectorySource:
    """One file USER.json per user. Hidden files and files with other suffixes are ignored."""

    directory: Path

    def count_users(self, space_id: str) -> int:
        if not (count := sum(1 for _ in self._iter_file_names())):
            raise BatchError(f"{self.directory} contains no profile files named USER{PROFILE_SUFFIX}")
        return count

    def iter_entries(self, space_id: str, bundle_id: str) -> Iterator[UserEntry]:
        for name in self._iter_file_names():
            user = name.removesuffix(PROFILE_SUFFIX)
            try:
                yield UserEntry(user, read_profile(self.directory / name, space_id))
            except ModelError as error:
                yield UserEntry(user, b"", str(error))

    def _iter_file_names(self) -> Iterator[str]:
        try:
            with os.scandir(self.directory) as files:
                yield from (file.name for file in files if file.name.endswith(PROFILE_SUFFIX) and file.name[0] != ".")
        except OSError as error:
            raise BatchError(f"cannot read profiles from {self.directory}: {error.strerror}") from error


@dataclass(frozen=True)
class StoreSource:
    """The store's records with the bundle's space. A user's name is their record key in hexadecimal."""

    store: Store

    def count_users(self, space_id: str) -> int:
        if count := self.store.count_records(space_id):
            return count
        if self.store.count_records():
            raise BatchError(
                f"no stored profile has the bundle's space_id {space_id}: use a bundle from `adapt` or "
                "`train --keep-space`, or let each device upload a new profile with `update_model`"
            )
        raise BatchError("the store has no profiles")

    def iter_entries(self, space_id: str, bundle_id: str) -> Iterator[UserEntry]:
        for page in self.store.iter_pages(space_id):
            for record in page:
                weights = record.weights if record.bundle_id == bundle_id else None
                yield UserEntry(record.key.hex(), record.profile, weights=weights)


def write_profile(path: str | os.PathLike[str], profile: Profile) -> None:
    """Write `profile` as JSON with the keys format, space_id and profile (base64), readable only by its owner."""
    encoded = base64.b64encode(profile.to_bytes()).decode()
    content = json.dumps({"format": FORMAT_VERSION, "space_id": profile.space_id, "profile": encoded})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(Path(path), content.encode(), private=True)


def write_user_profile(path: str | os.PathLike[str], user: User, *, early: bool = False) -> None:
    """Write the profile that `user.personalize` would upload, as an input file for `batch --profiles`.

    Args:
        path: The file, named USER.json. Missing parent directories are created.
        user: An enrolled user.
        early: Whether to accept an incomplete enrolment.

    Raises:
        EnrolmentError: The user has not enrolled enough speech.
    """
    write_profile(path, user.prepare_profile(early=early))


def read_profile(path: Path, space_id: str) -> bytes:
    """Return the profile bytes in `path`. Raise `ModelError` if the file is invalid or has another `space_id`."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"not a file of at most {MAX_FILE_BYTES} bytes")
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT_VERSION:
            raise ModelError(f"format is {content['format']!r:.20}, expected {FORMAT_VERSION}")
        if content["space_id"] != space_id:
            raise ModelError(f"space_id is {content['space_id']!s:.32}, expected {space_id}")
        return base64.b64decode("".join(str.split(content["profile"])), validate=True)
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ModelError("not JSON with the keys format, space_id and profile (base64)") from error
