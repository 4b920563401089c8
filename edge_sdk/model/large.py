"""Builds the `large` device model on first use. The trainer runs in a child process, so the SDK never imports it."""

import codecs
import subprocess
import sys
from pathlib import Path
from typing import Final

from edge_sdk.cache import get_cache_directory
from edge_sdk.errors import ModelError
from edge_sdk.model.manifest import MANIFEST_NAME, compute_checksum

LARGE_MODEL: Final = "large"

_BUNDLE_MANIFEST: Final = Path(__file__).parents[2] / "cloud_trainer" / LARGE_MODEL / MANIFEST_NAME
_TRAINER_COMMAND: Final = (sys.executable, "-P", "-c", "from cloud_trainer.cli import main; main()")


def get_large_model_directory() -> Path:
    """Return the cache directory of the `large` model. It is named for the packaged bundle, which upgrades change."""
    try:
        return get_cache_directory("models") / f"{LARGE_MODEL}-{compute_checksum(_BUNDLE_MANIFEST.read_bytes())[:16]}"
    except OSError as error:
        raise ModelError(f"cannot build the model {LARGE_MODEL}: {error.filename}: {error.strerror}") from error


def build_large_model(directory: Path) -> None:
    """Export the `large` bundle to `directory`, and forward the trainer's progress to standard error."""
    print(f"Building the model {LARGE_MODEL} in {directory}, once", file=sys.stderr, flush=True)
    command = [*_TRAINER_COMMAND, "export", "--bundle", LARGE_MODEL, "--out", str(directory)]
    output = ""
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        pipe = process.stderr
        assert pipe is not None
        for text in codecs.iterdecode(iter(lambda: pipe.read(4096), b""), "utf-8", "replace"):
            output += text
            if "Error: " not in output:  # the error is raised instead
                print(text, end="", file=sys.stderr, flush=True)
    if process.returncode:
        cause = output.strip().rpartition("\n")[2].removeprefix("Error: ") or f"exit status {process.returncode}"
        raise ModelError(f"cannot build the model {LARGE_MODEL}: {cause}")
