"""The speaker bank: each training speaker's profile, with the head inputs and labels of their clips. No audio."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import safetensors.numpy

from cloud_trainer.bundle.network import InputName
from cloud_trainer.features import Dataset, Utterance
from edge_sdk.model import MIN_SEGMENTS, FeatureProjection, Profile, compute_profile
from edge_sdk.types import SCALES, Floats, Ints


@dataclass(frozen=True, eq=False)
class Bank:
    speakers: tuple[str, ...]
    profiles: tuple[Profile, ...]
    counts: Ints
    """The row count of each speaker. The rows of `inputs`, `labels` and `seconds` are in the order of `speakers`."""
    inputs: Floats
    labels: Floats
    """NaN where the corpus lacks a scale."""
    seconds: Floats
    development: tuple[str, ...] = ()
    """The speakers who were held out for early stopping and calibration."""

    @property
    def row_speakers(self) -> Ints:
        """The index in `speakers` of each row."""
        return np.repeat(np.arange(len(self.speakers)), self.counts)

    def to_bytes(self) -> bytes:
        step = np.maximum(np.abs(self.inputs).max(axis=0, initial=0), 1e-12) / 127
        profiles = b"".join(profile.to_bytes() for profile in self.profiles)
        return safetensors.numpy.save(
            {
                "speakers": np.frombuffer(json.dumps(self.speakers).encode(), np.uint8),
                "development": np.isin(self.speakers, self.development),
                "profiles": np.frombuffer(profiles, np.uint8),
                "counts": self.counts,
                "levels": np.rint(self.inputs / step).astype(np.int8),
                "step": step,
                "labels": self.labels.astype(np.float16),
                "seconds": self.seconds.astype(np.float16),
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes, space: FeatureProjection) -> Self:
        arrays = safetensors.numpy.load(data)
        speakers = tuple(json.loads(arrays["speakers"].tobytes()))
        rows = np.split(arrays["profiles"], len(speakers)) if speakers else []
        profiles = tuple(Profile.from_bytes(row.tobytes(), space) for row in rows)
        labels, seconds = (arrays[name].astype(np.float32) for name in ("labels", "seconds"))
        development = tuple(compress(speakers, arrays.get("development", ())))
        inputs = arrays["levels"] * arrays["step"]
        return cls(speakers, profiles, arrays["counts"], inputs, labels, seconds, development)


def compute_speaker_profile(space: FeatureProjection, utterances: Iterable[Utterance]) -> Profile:
    """Return the profile that a device would upload after enrolling `utterances`. At least one must have speech."""
    features, seconds = zip(*((each.features, each.seconds) for each in utterances if each.has_speech), strict=True)
    return compute_profile(space, space.project(np.concatenate(features)).coordinates, np.concatenate(seconds))


def compute_head_inputs(space: FeatureProjection, input_name: InputName, utterances: Sequence[Utterance]) -> Floats:
    """Return one row for each utterance. All must have speech."""
    features = np.array([each.pooled for each in utterances], np.float32).reshape(-1, space.feature_count)
    inputs: Floats = getattr(space.project(features), input_name)
    return inputs


def build_bank(
    dataset: Dataset, space: FeatureProjection, input_name: InputName, *, development: Container[str] = ()
) -> Bank:
    """Build a bank from the unaugmented clips of each known speaker who has at least `MIN_SEGMENTS` with speech."""
    originals = dataset.originals
    speaker_rows: dict[str, list[int]] = defaultdict(list)
    for row, clip in enumerate(dataset.clips):
        if clip.known_speaker and originals[row].has_speech:
            speaker_rows[clip.speaker].append(row)
    speaker_rows = {speaker: rows for speaker, rows in sorted(speaker_rows.items()) if len(rows) >= MIN_SEGMENTS}
    all_rows = [row for rows in speaker_rows.values() for row in rows]
    profiles = (compute_speaker_profile(space, (originals[row] for row in rows)) for rows in speaker_rows.values())
    return Bank(
        speakers=tuple(speaker_rows),
        profiles=tuple(profiles),
        counts=np.array([len(rows) for rows in speaker_rows.values()], np.int64),
        inputs=compute_head_inputs(space, input_name, [originals[row] for row in all_rows]),
        labels=np.array([dataset.clips[row].labels for row in all_rows], np.float32).reshape(-1, len(SCALES)),
        seconds=np.array([originals[row].speech_s for row in all_rows], np.float32),
        development=tuple(speaker for speaker in speaker_rows if speaker in development),
    )
