"""Chooses between the packaged model and the one that `voicekin download` or `voicekin update` saved."""

import json
from pathlib import Path
from typing import Final

import click

from edge_sdk import DEFAULT_MODEL
from edge_sdk.atomic import write_atomically
from edge_sdk.cli.output import print_note

DOWNLOADED_MODEL: Final = Path(click.get_app_dir("voicekin"), "model")

_SUPERSEDED_BUNDLE_FILE: Final = "supersedes.txt"


def choose_default_model() -> Path:
    """Return the downloaded model, unless the packaged one has changed since the download."""
    if not (DOWNLOADED_MODEL / "manifest.json").exists():
        return DEFAULT_MODEL
    marker = DOWNLOADED_MODEL / _SUPERSEDED_BUNDLE_FILE
    if marker.exists() and marker.read_bytes() == _read_packaged_bundle_id():
        return DOWNLOADED_MODEL
    print_note(
        f"Using the packaged model, which was installed after the one in {DOWNLOADED_MODEL} was downloaded. "
        "To use your server's, run `voicekin download`. Delete that directory to stop this note."
    )
    return DEFAULT_MODEL


def record_download(directory: Path) -> None:
    """Record which packaged model the model in `directory` supersedes, if that is the default directory."""
    if directory == DOWNLOADED_MODEL:
        write_atomically(directory / _SUPERSEDED_BUNDLE_FILE, _read_packaged_bundle_id())


def _read_packaged_bundle_id() -> bytes:
    return str(json.loads((DEFAULT_MODEL / "manifest.json").read_bytes())["bundle_id"]).encode()
