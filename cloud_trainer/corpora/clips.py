"""The data types of a corpus: clips, labels and rating scales."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

type Part = Literal["A", "B"]
type Split = Literal["train", "development", "test"]
type Labels = tuple[float, float, float]
type Scale = tuple[float, float]
"""The minimum and maximum possible rating."""

UNIT_SCALE: Final[Scale] = (-1.0, 1.0)


@dataclass(frozen=True, slots=True)
class Clip:
    """One utterance: a whole file, or the span from `start` to `end` seconds."""

    file: Path
    speaker: str
    corpus: str
    labels: Labels
    """Valence, arousal and dominance from -1 to 1; NaN where missing."""
    emotion: str | None = None
    fold: int | None = None
    part: Part | None = None
    """Part A is the speaker's enrolment, whose labels are not used. Part B is their test set."""
    sex: str | None = None
    start: float | None = None
    end: float | None = None
    split: Split | None = None
    """The corpus's official partition."""
    source: str | None = None
    """The collection that the clip came from, where a manifest mixes several."""
    known_speaker: bool = True
    """False if `speaker` is a placeholder unique to this clip. Such clips are excluded from banks and test sets."""


@dataclass(frozen=True)
class Corpus:
    """The clips of one manifest, with the licence and credit that a model trained on them inherits."""

    name: str
    clips: tuple[Clip, ...]
    licence: str
    credit: str


def is_valid_scale(low: float, high: float) -> bool:
    return math.isfinite(high - low) and low < high


def normalize_rating(rating: float, scale: Scale) -> float:
    """Map `rating` linearly from `scale` to -1..1."""
    low, high = scale
    return (rating - (low + high) / 2) / ((high - low) / 2)
