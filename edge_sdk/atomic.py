"""Atomic, durable file replacement."""

import os
import time
from pathlib import Path
from secrets import token_hex
from typing import Final

PARTIAL_SUFFIX: Final = ".voicekin-partial"
"""The suffix of a temporary file. One remains only if its process was killed."""

_WINDOWS_IN_USE_ERRORS: Final = (5, 32)  # access denied, and sharing violation
_RETRY_DELAYS_S: Final = (0.01, 0.02, 0.05, 0.1, 0.2, *[0.5] * 20)


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    """Replace the file at `path` atomically and durably. With `private`, its mode is 600."""
    partial_path = path.with_name(f".{token_hex(8)}{PARTIAL_SUFFIX}")
    mode = 0o600 if private else 0o666
    try:
        with open(partial_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        replace_file(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)
    if os.name == "posix":  # the new name is durable only once its directory is
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def replace_file(source: Path, path: Path) -> None:
    """Rename `source` to `path`. Windows rejects that while either file is open, so retry for up to 10 s."""
    for delay_s in _RETRY_DELAYS_S:
        try:
            source.replace(path)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_IN_USE_ERRORS:
                raise
            time.sleep(delay_s)
    try:
        source.replace(path)
    except PermissionError as error:
        raise PermissionError(error.errno, "another program keeps it open, or it is read-only", str(path)) from error
