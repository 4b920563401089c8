"""The enrolment: a window of at most about 200 s of the user's segments, each counted once."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Self

import numpy as np

from edge_sdk.model import TARGET_SECONDS, DeviceModel
from edge_sdk.types import Floats
from edge_sdk.user.fingerprint import AudioFingerprint, is_near_duplicate
from edge_sdk.user.records import EncoderMapper, StoredSegment
from edge_sdk.user.results import Progress
from edge_sdk.user.speaker_verification import Evidence, merge_centroids
from edge_sdk.user.store import UserStore, insert_row

_MAX_HASHES: Final = 20_000  # about a day of speech
# Format 1 stored no audio fingerprints. With its encoders, most copies are within both of these of the original.
_COPY_DURATION_TOLERANCE_S: Final = 0.1
_COPY_FEATURE_TOLERANCE_STD: Final = 0.3


@dataclass(frozen=True, eq=False)
class EnrolledSegment(StoredSegment):
    features: Floats
    fingerprint: bytes
    vouched: bool = False
    uploaded: bool = False
    """True if the latest uploaded profile was computed from this segment."""


def count_window_segments(durations_s: Sequence[float]) -> int:
    """Return how many of the newest segments make up the rolling window of `TARGET_SECONDS`."""
    return min(int(np.searchsorted(np.cumsum(durations_s[::-1]), TARGET_SECONDS)) + 1, len(durations_s))


def sum_durations(segments: Sequence[StoredSegment]) -> float:
    return sum((segment.duration_s for segment in segments), 0.0)


@dataclass(frozen=True, eq=False)
class Enrolment:
    """An immutable snapshot of the enrolled segments, oldest first."""

    native: tuple[EnrolledSegment, ...]
    """The segments of the loaded model's encoder."""
    carried: tuple[EnrolledSegment, ...]
    """The segments of other encoders, mapped to this one. They fill the window until native ones replace them."""
    has_unmapped: bool

    @classmethod
    def load(cls, store: UserStore, mapper: EncoderMapper) -> Self:
        rows = store.query(
            "SELECT hash, encoder_id, duration_s, embedding, features, fingerprint, vouched, uploaded "
            "FROM enrolment ORDER BY id"
        )
        segments = mapper.map_records(map(EnrolledSegment.from_row, rows))
        native = tuple(each for each in segments if each.encoder_id == mapper.encoder_id)
        return cls(native, tuple(each for each in segments if each not in native), len(segments) < len(rows))

    @cached_property
    def window(self) -> tuple[EnrolledSegment, ...]:
        segments = self.carried + self.native
        return segments[len(segments) - count_window_segments([each.duration_s for each in segments]) :]

    @property
    def progress(self) -> Progress:
        seconds = min(sum_durations(self.window), TARGET_SECONDS)
        return Progress(seconds=seconds, target_seconds=TARGET_SECONDS, segments=len(self.window))

    @property
    def is_full(self) -> bool:
        return sum_durations(self.native) >= TARGET_SECONDS

    def add(self, segment: EnrolledSegment) -> Enrolment:
        return replace(self, native=(*self.native, segment))

    def contains_copy(self, segment: EnrolledSegment, fingerprint: AudioFingerprint, model: DeviceModel) -> bool:
        """Return True if the audio of `segment`, which has `fingerprint`, is among the native segments."""
        if any(each.hash == segment.hash for each in self.native):
            return True
        if is_near_duplicate(fingerprint, b"".join(each.fingerprint for each in self.native)):
            return True
        candidates = [
            each.features
            for each in self.native
            if not each.fingerprint and abs(each.duration_s - segment.duration_s) < _COPY_DURATION_TOLERANCE_S
        ]
        if not candidates:
            return False
        rows = model.projection.project(np.array([segment.features, *candidates])).standardised
        return bool((np.mean((rows[1:] - rows[0]) ** 2, axis=1) < _COPY_FEATURE_TOLERANCE_STD**2).any())


def save_enrolled_segments(
    database: sqlite3.Connection, model: DeviceModel, enrolment: Enrolment, added: Sequence[EnrolledSegment]
) -> None:
    """Insert `added`, the newest segments of `enrolment`, and evict the native segments that have left its window.

    Evicted embeddings are merged into `centroids`, so that the reference still covers earlier microphones.
    """
    for segment in added:
        insert_row(database, "enrolment", **segment.to_columns())
        insert_row(database, "enrolled_hashes", hash=segment.hash)
    database.execute("DELETE FROM enrolled_hashes WHERE id <= (SELECT max(id) FROM enrolled_hashes) - ?", [_MAX_HASHES])
    evicted = [each for each in enrolment.native if each not in enrolment.window]
    hashes = [(each.hash,) for each in evicted]
    database.executemany("DELETE FROM enrolment WHERE hash = ? AND NOT uploaded", hashes)
    database.executemany("UPDATE enrolment SET embedding = NULL WHERE hash = ?", hashes)
    if not (items := [Evidence(each.embedding, each.duration_s) for each in evicted if each.embedding is not None]):
        return
    encoder_id, config = model.manifest.encoder_id, model.manifest.speaker_verification
    rows = database.execute("DELETE FROM centroids WHERE encoder_id = ? RETURNING embedding, duration_s", [encoder_id])
    centroids = [Evidence(np.frombuffer(embedding, "<f4"), duration_s) for embedding, duration_s in rows.fetchall()]
    for embedding, duration_s in merge_centroids(centroids, items, config, config.enrolment_threshold):
        insert_row(database, "centroids", encoder_id=encoder_id, duration_s=duration_s, embedding=embedding.tobytes())
