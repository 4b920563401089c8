"""Parameters of the VAD's gain control and of endpointing."""

from dataclasses import dataclass, field
from typing import Final

FRAME_SAMPLES: Final = 512
"""The VAD outputs one speech probability per frame of 32 ms."""
CONTEXT_SAMPLES: Final = 64
"""The number of preceding samples that are prepended to each frame of the VAD's input."""


@dataclass(frozen=True, kw_only=True)
class VadOptions:
    """The manifest stores these under `segmenter`, so that every SDK produces the same segments."""

    remove_dc_offset: bool = field(default=True, metadata={"key": "remove_offset"})
    """Subtract each frame's mean."""
    target_db: float = -17.0
    """The gain control's target for the recent peak level."""
    headroom_db: float = 25.0
    """The gain control keeps the noise floor at least this far below `target_db`."""
    release_db_per_frame: float = field(default=0.2, metadata={"key": "release_db_per_row"})
    floor_rise_db_per_frame: float = field(default=0.1, metadata={"key": "floor_rise_db_per_row"})

    onset_threshold: float = field(default=0.65, metadata={"key": "onset"})
    """A frame with at least this probability counts as speech, and opens a segment."""
    offset_threshold: float = field(default=0.25, metadata={"key": "sustain"})
    """A frame with a lower probability counts as silence."""
    min_silence_frames: int = field(default=10, metadata={"key": "pause"})
    min_speech_frames: int = field(default=3, metadata={"key": "min_speech"})
    pad_before_frames: int = field(default=3, metadata={"key": "pad_before"})
    pad_after_frames: int = field(default=1, metadata={"key": "pad_after"})
    soft_max_speech_frames: int = field(default=188, metadata={"key": "long"})
    """Past this length a shorter silence ends a segment, because the encoder's cost is superlinear in the length."""
    min_silence_frames_after_soft_max: int = field(default=3, metadata={"key": "breath"})
    max_speech_frames: int = field(default=312, metadata={"key": "longest"})
    """At this length a segment is split at the lowest probability in frames [split_search_start, split_search_end)."""
    split_search_start: int = field(default=125, metadata={"key": "cut_from"})
    split_search_end: int = field(default=290, metadata={"key": "cut_before"})

    speech_threshold: float = 0.5
    """A segment is dropped if the encoder's speech probability is lower."""
