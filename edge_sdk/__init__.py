"""Everything that runs on a device."""

import os
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Final

from edge_sdk.errors import AudioError, CloudError, EnrolmentError, ModelError, VoicekinError

if TYPE_CHECKING:
    from edge_sdk.cloud import CloudClient
    from edge_sdk.recognizer import Recognizer
    from edge_sdk.segment import Segment
    from edge_sdk.stream import Stream
    from edge_sdk.summary import Mean, Summary, summarise
    from edge_sdk.user import CorrectionError, Group, ModelUpdate, Personalization, Progress, Skipped, Status, User

__all__ = [
    "AudioError",
    "CloudClient",
    "CloudError",
    "CorrectionError",
    "EnrolmentError",
    "Group",
    "Mean",
    "ModelError",
    "ModelUpdate",
    "Personalization",
    "Progress",
    "Recognizer",
    "Segment",
    "Skipped",
    "Status",
    "Stream",
    "Summary",
    "User",
    "VoicekinError",
    "summarise",
]

DEFAULT_MODEL: Final = Path(__file__).parent / "default_model"
"""The directory of the packaged device model."""

# Imported on first use: scoring never loads gRPC, and `voicekin --help` loads neither numpy nor onnxruntime.
_MODULES = {"CloudClient": "cloud", "Recognizer": "recognizer", "Segment": "segment", "Stream": "stream"}
_MODULES |= dict.fromkeys(("Mean", "Summary", "summarise"), "summary")

# onnxruntime's official builds send telemetry, and keep a device id on disk, unless this is set before the import.
if "onnxruntime" in sys.modules and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
    warnings.warn(
        "onnxruntime was imported before voicekin and may send telemetry: set ORT_DISABLE_TELEMETRY=1 before that",
        stacklevel=1,
    )
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if not TYPE_CHECKING:  # type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'user')}"), name)
