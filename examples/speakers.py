"""The input of enroll_and_predict.py: a speaker's utterances, split into an enrolment and a test set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cloud_trainer.corpora import Clip, assign_parts, read_manifests
from cloud_trainer.corpora.clips import Scale
from cloud_trainer.corpora.emotions import sample_everyday_enrolment
from edge_sdk import Recognizer, VoicekinError
from edge_sdk.audio import find_recordings, read
from edge_sdk.model import MIN_SEGMENTS
from edge_sdk.types import SAMPLE_RATE, Floats


@dataclass(frozen=True)
class Utterance:
    name: str
    samples: Floats
    labels: tuple[float, ...] = ()


@dataclass(frozen=True)
class Speaker:
    name: str
    enrolment: list[Utterance]
    held_out: list[Utterance]


def read_recordings(paths: Iterable[Path]) -> dict[Path, Floats]:
    return {file: read(file) for path in paths for file in find_recordings(path)}


def split_recordings(name: str, recordings: dict[Path, Floats], recognizer: Recognizer) -> Speaker:
    """Split `recordings` into speech segments, and hold out the last sixth."""
    utterances = []
    for file, samples in recordings.items():
        for segment in recognizer.predict(samples, sample_rate=SAMPLE_RATE):
            speech = samples[round(segment.start * SAMPLE_RATE) : round(segment.end * SAMPLE_RATE)]
            utterances.append(Utterance(f"{file.name} at {segment.start:.0f} s", speech))
    if len(utterances) <= MIN_SEGMENTS:
        raise VoicekinError(f"the example needs {MIN_SEGMENTS + 1} segments of speech, and found {len(utterances)}")
    enrolment_count = len(utterances) - len(utterances) // 6
    return Speaker(name, utterances[:enrolment_count], utterances[enrolment_count:])


def load_corpus_speakers(
    manifest: Path, speaker: str | None, all_speakers: bool, scale: Scale | None
) -> Iterator[Speaker]:
    """Validate `manifest` immediately, and load each speaker's audio lazily."""
    (corpus,) = read_manifests([manifest], scale=scale)
    clips: dict[str, list[Clip]] = {}
    for clip in corpus.clips:
        if clip.known_speaker:
            clips.setdefault(clip.speaker, []).append(clip)
    names = sorted(clips)
    if not names:
        raise VoicekinError(f"{manifest} has no known speaker")
    if speaker and speaker not in clips:
        raise VoicekinError(f"{manifest} has no speaker {speaker!r}: try {', '.join(names[:10])}")
    return (_load_speaker(clips[name]) for name in (names if all_speakers else [speaker or names[0]]))


def _load_speaker(clips: list[Clip]) -> Speaker:
    """Sample a mostly neutral enrolment from part A, and hold out part B."""
    audio = [read(clip.file, start_s=clip.start, end_s=clip.end) for clip in clips]
    assigned = list(zip(assign_parts(clips, [len(samples) / SAMPLE_RATE for samples in audio]), audio, strict=True))
    part_a = [(clip, samples) for clip, samples in assigned if clip.part == "A"]
    enrolment = [
        part_a[index] for index in sample_everyday_enrolment([clip for clip, _ in part_a], np.random.default_rng(0))
    ]
    return Speaker(
        clips[0].speaker,
        [Utterance(clip.file.name, samples) for clip, samples in enrolment],
        [Utterance(clip.file.name, samples, clip.labels) for clip, samples in assigned if clip.part == "B"],
    )
