"""Loads and saves a model directory: a manifest and the files that it lists."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from filelock import FileLock

from edge_sdk.atomic import PARTIAL_SUFFIX, write_atomically
from edge_sdk.errors import ModelError
from edge_sdk.model.manifest import MANIFEST_NAME, Kind, Manifest, compute_checksum

MAX_FILE_BYTES: Final = 2**31

_LOCK_NAME: Final = ".voicekin-lock"
_CREATING_COMMANDS: Final = {
    "bundle": "`voicekin-cloud train`",
    "device model": "`voicekin download` or `voicekin-cloud export`",
    "encoder": "`voicekin-cloud encoder`",
}


def load_manifest(directory: Path, kind: Kind) -> Manifest:
    try:
        manifest = Manifest.from_json((directory / MANIFEST_NAME).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        raise ModelError(f"no {kind} in {directory}: get one with {_CREATING_COMMANDS[kind]}") from None
    except (OSError, ModelError) as error:
        raise ModelError(f"{directory}: {error}") from error
    if manifest.kind != kind:
        raise ModelError(f"{directory} holds a {manifest.kind}, not a {kind}")
    return manifest


def load_model_directory(
    directory: Path, kind: Kind, *, shared_directory: Path | None = None
) -> tuple[Manifest, dict[str, bytes]]:
    """Return the manifest and its files, with checksums verified. Files in `shared_directory` are read from there."""
    manifest = load_manifest(directory, kind)
    files: dict[str, bytes] = {}
    for name, expected in manifest.files.items():
        path = directory / manifest.get_stored_name(name)
        if shared_directory and (shared_directory / path.name).exists():
            path = shared_directory / path.name
        try:
            files[name] = path.read_bytes() if path.stat().st_size <= MAX_FILE_BYTES else b""
        except OSError as error:
            if load_manifest(directory, kind) != manifest:  # another process has just replaced the model
                return load_model_directory(directory, kind, shared_directory=shared_directory)
            raise ModelError(f"{path}: {error.strerror}") from error
        if compute_checksum(files[name]) != expected:
            raise ModelError(f"{path} is corrupt: it does not match its checksum")
    return manifest, files


def check_writable(directory: Path, kind: Kind) -> None:
    """Raise `ModelError` if `directory` is a file, or has a manifest.json that does not describe a `kind`."""
    if directory.exists() and not directory.is_dir():
        raise ModelError(f"{directory} is a file, and a {kind} is a directory")
    if (directory / MANIFEST_NAME).exists():
        try:
            load_manifest(directory, kind)
        except ModelError as error:
            raise ModelError(f"will not write a {kind} over the existing content: {error}") from error


def save_model_directory(directory: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Replace the model in `directory` atomically: the manifest is written last, and stale files are then removed."""
    if manifest != manifest.with_checksums(files):
        raise ModelError(f"the files of the {manifest.kind} do not match their checksums")
    check_writable(directory, manifest.kind)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / _LOCK_NAME):
            stale = {path.name for path in directory.glob(f".*{PARTIAL_SUFFIX}")}
            with suppress(ModelError):
                previous = load_manifest(directory, manifest.kind)
                stale.update(map(previous.get_stored_name, previous.files))
            for name, data in files.items():
                write_atomically(directory / manifest.get_stored_name(name), data)
            write_atomically(directory / MANIFEST_NAME, manifest.to_json().encode())
            for name in stale - set(map(manifest.get_stored_name, files)):
                (directory / name).unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"cannot write the {manifest.kind} to {directory}: {error.strerror}") from error
