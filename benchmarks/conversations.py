"""Simulated multi-speaker audio and groups, for `benchmarks.speakers` and `benchmarks.thresholds`."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from operator import attrgetter
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np

from benchmarks.timing import load_corpus_clips, sample_clips
from cloud_trainer.corpora import Clip
from edge_sdk import Group, Recognizer, Segment
from edge_sdk.audio import read
from edge_sdk.types import SAMPLE_RATE, Floats
from edge_sdk.vad import FRAME_SAMPLES, find_speech

REPLY_GAP_S: Final = 0.2
_MIN_OVERLAP_S: Final = 0.3
_ENROLMENT_CLIP_COUNT: Final = 20


class ClipPair(NamedTuple):
    """Two clips, `REPLY_GAP_S` apart."""

    samples: Floats
    gap_start_s: float

    def is_merged_in(self, segments: Sequence[Segment]) -> bool:
        """Return True if one of `segments` contains over 0.3 s of each clip."""
        latest_start_s, earliest_end_s = (
            self.gap_start_s - _MIN_OVERLAP_S,
            self.gap_start_s + REPLY_GAP_S + _MIN_OVERLAP_S,
        )
        return any(segment.start < latest_start_s and segment.end > earliest_end_s for segment in segments)


def load_speech(recognizer: Recognizer, clip: Clip) -> Floats:
    """Return `clip` without its leading and trailing silence, at an RMS of 0.05."""
    samples, vad = read(clip.file), recognizer.model.front_end.vad
    if segments := list(find_speech(vad, [samples])):
        start = round(segments[0].start * SAMPLE_RATE) + vad.options.pad_before_frames * FRAME_SAMPLES
        samples = samples[start : round(segments[-1].end * SAMPLE_RATE) - vad.options.pad_after_frames * FRAME_SAMPLES]
    return samples * np.float32(0.05 / samples.std())


def add_noise_floor(samples: Floats) -> Floats:
    return samples + np.random.default_rng(0).normal(0, 3e-4, samples.shape).astype(np.float32)


def create_pairs(recognizer: Recognizer, corpus: str, count: int, *, same_speaker: bool) -> list[ClipPair]:
    """Pair clips of different speakers in any emotions, or of the same speaker in the same emotion."""
    clips = sample_clips(load_corpus_clips(corpus), 3 * count)
    if same_speaker:
        clips.sort(key=(get_key := attrgetter("speaker", "emotion")))
        candidates = [
            pair for _, group in groupby(clips, get_key) for pair in batched(group, 2, strict=False) if len(pair) == 2
        ]
        candidates = [candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))]
    else:
        candidates = [pair for pair in zip(clips[::2], clips[1::2], strict=False) if pair[0].speaker != pair[1].speaker]
    pairs = []
    for pair in candidates[:count]:
        first, second = (load_speech(recognizer, clip) for clip in pair)
        samples = np.concatenate([first, np.zeros(round(REPLY_GAP_S * SAMPLE_RATE), np.float32), second])
        pairs.append(ClipPair(add_noise_floor(np.pad(samples, SAMPLE_RATE // 2)), 0.5 + len(first) / SAMPLE_RATE))
    return pairs


def create_groups(recognizer: Recognizer, corpus: str, directory: Path, size: int = 3) -> Iterator[Group]:
    """Yield disjoint groups of the corpus's speakers, each enrolled on up to 20 of their neutral clips."""
    neutral_clips = [clip for clip in load_corpus_clips(corpus) if clip.emotion == "neutral"]
    speakers = sorted({clip.speaker for clip in neutral_clips})
    for names in batched(speakers[: len(speakers) // size * size], size, strict=True):
        members = {name: recognizer.user(directory / name) for name in names}
        for name, user in members.items():
            user.enroll([clip.file for clip in neutral_clips if clip.speaker == name][:_ENROLMENT_CLIP_COUNT])
        yield recognizer.create_group(members)


def encode_clips(recognizer: Recognizer, clips: Sequence[Clip], count: int) -> list[tuple[Clip, Segment]]:
    """Return up to `count` of `clips` with their pooled segment. `Group.pool` then needs no encoder pass."""
    return [(clip, segment) for clip in sample_clips(clips, count) if (segment := recognizer.score(clip.file))]
