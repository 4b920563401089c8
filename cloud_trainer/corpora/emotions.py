"""The emotion labels, and the sampling of a realistic enrolment from labelled clips."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from cloud_trainer.corpora.clips import Clip

NEUTRAL: Final = "neutral"
_ALIASES: Final = {
    NEUTRAL: ("neu", "calm"),
    "happy": ("happiness", "hap", "joy"),
    "sad": ("sadness",),
    "angry": ("anger", "ang"),
    "fearful": ("fear", "fea"),
    "disgusted": ("disgust", "dis"),
    "surprised": ("surprise", "sur"),
}
EMOTION_LABELS: Final = tuple(_ALIASES)

_LABEL_BY_NAME: Final = {name: label for label, aliases in _ALIASES.items() for name in (label, *aliases)}
_NEUTRAL_CLIPS_PER_EMOTIONAL_CLIP: Final = 4
_MIN_ENROLMENT_CLIPS: Final = 6


def get_emotion_label(clip: Clip) -> str | None:
    """Return the entry of `EMOTION_LABELS` for `clip.emotion`, or None if that is missing or matches no entry."""
    return _LABEL_BY_NAME.get((clip.emotion or "").casefold())


def find_neutral_indices(clips: Sequence[Clip]) -> list[int]:
    """Return the indices of one speaker's neutral clips, or if none is labelled so, of the third rated nearest to 0."""
    if indices := [index for index, clip in enumerate(clips) if get_emotion_label(clip) == NEUTRAL]:
        return indices
    distances = [np.nansum(np.square(clip.labels)) for clip in clips]
    return sorted(np.argsort(distances, kind="stable")[: math.ceil(len(clips) / 3)].tolist())


def sample_everyday_enrolment(clips: Sequence[Clip], rng: np.random.Generator) -> list[int]:
    """Return the indices of a mostly neutral enrolment from one speaker's `clips`.

    It has every neutral clip and one random emotional clip for each four of those, with more to reach six clips.
    """
    neutral = find_neutral_indices(clips)
    emotional = rng.permutation(np.setdiff1d(np.arange(len(clips)), neutral)).tolist()
    emotional_count = max(len(neutral) // _NEUTRAL_CLIPS_PER_EMOTIONAL_CLIP, _MIN_ENROLMENT_CLIPS - len(neutral))
    return [*neutral, *emotional[:emotional_count]]
