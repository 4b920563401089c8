"""Voice activity detection (VAD) and segmentation of 16 kHz mono audio."""

from edge_sdk.vad.endpointing import Endpointer
from edge_sdk.vad.model import AutomaticGainControl, VadModel, VadStream
from edge_sdk.vad.options import CONTEXT_SAMPLES, FRAME_SAMPLES, VadOptions
from edge_sdk.vad.segmenter import BLOCK_SAMPLES, Segmenter, SpeechSegment, find_speech

__all__ = [
    "BLOCK_SAMPLES",
    "CONTEXT_SAMPLES",
    "FRAME_SAMPLES",
    "AutomaticGainControl",
    "Endpointer",
    "Segmenter",
    "SpeechSegment",
    "VadModel",
    "VadOptions",
    "VadStream",
    "find_speech",
]
