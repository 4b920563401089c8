"""The outputs of a batch job. Each head records its inputs, so a rerun can resume from the output alone."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Protocol, Self

import onnx
from filelock import FileLock, Timeout
from google.protobuf.message import DecodeError

from cloud_trainer.batch.sources import PROFILE_SUFFIX, BatchError, DirectorySource, UserEntry
from cloud_trainer.personalization import Personalizer
from cloud_trainer.service.store import Record, Store
from edge_sdk.atomic import PARTIAL_SUFFIX, write_atomically
from edge_sdk.errors import ModelError
from edge_sdk.model.manifest import compute_checksum, compute_content_id

POOL_USER: Final = "pool"
"""The file stem of the single head that the global scope fits for all users."""

_LOCK_NAME: Final = ".voicekin-batch-lock"
_HEX_KEY: Final = re.compile(r"[0-9a-f]{64}")
_WRITER_THREADS: Final = 8  # writing is bound by fsync latency


class Sink(Protocol):
    def has_head(self, personalizer: Personalizer, method_id: str, entry: UserEntry) -> bool:
        """Return True if the sink has the head for `entry`'s profile, `personalizer`'s bundle and `method_id`."""

    def write_heads(
        self, personalizer: Personalizer, method_id: str, heads: Sequence[tuple[UserEntry, bytes]]
    ) -> set[str]:
        """Write serialized weights or ONNX graphs. Return the users whose profile was deleted or replaced."""


@dataclass(frozen=True)
class StoreSink:
    """Writes each user's weights to their record, from which their device fetches them."""

    store: Store

    def has_head(self, personalizer: Personalizer, method_id: str, entry: UserEntry) -> bool:
        try:
            return entry.weights is not None and personalizer.weights_from_bytes(entry.weights).method == method_id
        except ModelError:
            return False

    def write_heads(
        self, personalizer: Personalizer, method_id: str, heads: Sequence[tuple[UserEntry, bytes]]
    ) -> set[str]:
        manifest = personalizer.bundle.manifest
        pairs = [(Record(bytes.fromhex(entry.user), manifest.space_id, entry.profile), data) for entry, data in heads]
        if self.store.save_weights(manifest.bundle_id, pairs) == len(pairs):
            return set()
        latest = ((old, self.store.get(old.key)) for old, _ in pairs)
        return {old.key.hex() for old, new in latest if new is None or new.profile != old.profile}


@dataclass(frozen=True)
class DirectorySink:
    """Writes one file USER.onnx per user. A head is personal data, so only the owner can read it."""

    directory: Path

    @classmethod
    @contextmanager
    def open(cls, directory: Path) -> Iterator[Self]:
        """Lock `directory` for one job, and remove the partial files of an interrupted one."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = FileLock(directory / _LOCK_NAME).acquire(timeout=0)
        except Timeout:
            raise BatchError(f"another batch is writing to {directory}") from None
        with lock:
            with os.scandir(directory) as files:
                for name in [file.name for file in files if file.name.endswith(PARTIAL_SUFFIX)]:
                    (directory / name).unlink()
            yield cls(directory)

    def has_head(self, personalizer: Personalizer, method_id: str, entry: UserEntry) -> bool:
        path = self._get_head_path(entry.user)
        try:
            is_current = (
                _build_provenance(personalizer, method_id, entry)
                in onnx.load_from_string(path.read_bytes()).metadata_props
            )
            if is_current:
                path.chmod(0o600)  # heads of format 1 were written world-readable
        except OSError, DecodeError:
            return False
        return is_current

    def write_heads(
        self, personalizer: Personalizer, method_id: str, heads: Sequence[tuple[UserEntry, bytes]]
    ) -> set[str]:
        def write_head(entry: UserEntry, data: bytes) -> None:
            if personalizer.settings.strategy != "weighting":
                data = personalizer.head(personalizer.weights_from_bytes(data))
            head = onnx.load_from_string(data)
            head.metadata_props.append(_build_provenance(personalizer, method_id, entry))
            write_atomically(self._get_head_path(entry.user), head.SerializeToString(), private=True)

        with ThreadPoolExecutor(_WRITER_THREADS) as writers:
            list(writers.map(write_head, *zip(*heads, strict=True)))
        return set()

    def remove_deleted(self, store: Store) -> int:
        """Remove the heads of users who deleted their record from `store`, and return their number."""
        keys = store.filter_deleted(bytes.fromhex(user) for user in self._iter_users() if _HEX_KEY.fullmatch(user))
        for key in keys:
            self._get_head_path(key.hex()).unlink()
        return len(keys)

    def find_orphans(self, source: DirectorySource) -> list[str]:
        """Return the users who have a head here but no profile file in `source`."""
        users = (user for user in self._iter_users() if user != POOL_USER)
        return sorted(user for user in users if not (source.directory / f"{user}{PROFILE_SUFFIX}").exists())

    def _iter_users(self) -> Iterator[str]:
        with os.scandir(self.directory) as files:
            yield from (file.name.removesuffix(".onnx") for file in files if file.name.endswith(".onnx"))

    def _get_head_path(self, user: str) -> Path:
        return self.directory / f"{user}.onnx"


def _build_provenance(personalizer: Personalizer, method_id: str, entry: UserEntry) -> onnx.StringStringEntryProto:
    """Return the ONNX metadata entry that identifies a head's bundle, settings and profile."""
    provenance_id = compute_content_id(
        personalizer.bundle.manifest.bundle_id, method_id, compute_checksum(entry.profile)
    )
    return onnx.StringStringEntryProto(key="batch", value=provenance_id)
