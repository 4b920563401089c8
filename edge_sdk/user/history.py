"""Adds scored segments of any speaker to the history, and finds segments that are already in it."""

import secrets
import sqlite3
import time
from collections.abc import Sequence
from datetime import date, datetime
from statistics import median_low
from typing import Final, NamedTuple, Self

import numpy as np

from edge_sdk.pipeline import EncodedSegment
from edge_sdk.types import SAMPLE_RATE, Floats
from edge_sdk.user.corrections import CorrectedHead
from edge_sdk.user.fingerprint import AudioFingerprint, compute_fingerprint, find_near_duplicate, subsample_fingerprint
from edge_sdk.user.records import StoredSegment, decode_matrix, hash_features
from edge_sdk.user.speaker_verification import normalize_rows
from edge_sdk.user.state import UserState
from edge_sdk.user.store import UserStore, WriteLease, insert_row, set_meta

FEATURE_BUDGET_BYTES: Final = 12_000_000
"""Features are kept for the latest segments of each space, up to this size. Older ones keep their coordinates."""

_FINGERPRINT_SAMPLES: Final = 3 * SAMPLE_RATE
_COPY_TOLERANCE_S: Final = 0.25
_MAX_COPY_CANDIDATES: Final = 32
_MAX_COPY_ID_DISTANCE: Final = 2048


class HistoryEntry(NamedTuple):
    """A segment to store. It holds no audio."""

    hash: int
    start_s: float
    duration_s: float
    channel: int | None
    features: Floats
    embedding: Floats | None
    fingerprint: AudioFingerprint
    time: datetime
    is_user: bool | None

    @classmethod
    def from_encoded(cls, encoded: EncodedSegment, spoken_at: datetime, is_user: bool | None) -> Self:
        fingerprint = compute_fingerprint(encoded.samples[:_FINGERPRINT_SAMPLES])
        position = encoded.start, encoded.duration_s, encoded.channel
        vectors = encoded.features, encoded.speaker_embedding, fingerprint
        return cls(hash_features(encoded.features), *position, *vectors, spoken_at, is_user)


class _Original(NamedTuple):
    id: int
    recording_id: int
    start_s: float
    hash: int


def quantize_embedding(embedding: Floats | None) -> bytes | None:
    """Return the direction of `embedding` in int8."""
    return None if embedding is None else np.rint(embedding * (127 / np.abs(embedding).max())).astype("i1").tobytes()


def dequantize_embeddings(blobs: Sequence[bytes]) -> Floats:
    return normalize_rows(decode_matrix(blobs, "i1"))


def create_recording_id() -> int:
    """Return a random id, so that one is never reused while a stream still holds it."""
    return secrets.randbits(47)


def get_scorer_revision(state: UserState) -> str:
    """Return the value that `scored_with` has in `meta` if the stored scores come from the current head."""
    return f"{state.model.manifest.bundle_id} {state.store.meta.get('heads')} {state.store.meta.get('corrections')}"


class HistoryWriter:
    """Stores the segments of one recording or stream.

    Args:
        state: Supplies the store, and the head that computes the stored scores.
        lease: Ends the writing if the user is forgotten.
        detect_lossy_copies: Also skip segments that the history holds in another encoding.
        update_times: Move segments that the history already holds to the time of their entry.
    """

    def __init__(self, state: UserState, lease: WriteLease, *, detect_lossy_copies: bool, update_times: bool) -> None:
        self._state, self._lease = state, lease
        self._detect_lossy_copies, self._update_times = detect_lossy_copies, update_times
        self._recording_id = create_recording_id()
        # The ComParE-style features exceed the range of float16.
        self._feature_type = "<f4" if state.model.manifest.encoder == "compare" else "<f2"

    def write(self, entries: Sequence[HistoryEntry]) -> None:
        state = self._state
        with state.store.write(lease=self._lease) as database:
            head, revision = state.corrected_head.get(), get_scorer_revision(state)
            new_entries = []
            for entry, original in zip(entries, self._find_originals(database, entries), strict=True):
                if not original:
                    new_entries.append(entry)
                elif self._update_times and original.hash == entry.hash:
                    values = entry.time.timestamp(), entry.time.toordinal(), original.id
                    database.execute("UPDATE segments SET time = ?, day = ? WHERE id = ?", values)
            if not new_entries:
                return
            if state.store.meta.get("scored_with") != revision:
                is_first = not database.execute("SELECT 1 FROM segments LIMIT 1").fetchone()
                set_meta(database, scored_with=revision if is_first else None)
            self._insert_entries(database, new_entries, head)

    def _insert_entries(
        self, database: sqlite3.Connection, entries: Sequence[HistoryEntry], head: CorrectedHead
    ) -> None:
        space_id = self._state.model.projection.id
        recording = {
            "encoder_id": self._state.mapper.encoder_id,
            "space_id": space_id,
            "feature_type": self._feature_type,
        }
        insert_row(database, "recordings", id=self._recording_id, **recording)
        features = np.array([each.features for each in entries])
        projected, stored_features = head.project(features), features.astype(self._feature_type)
        rows = zip(entries, head.score_projected(projected), projected.coordinates, stored_features, strict=True)
        for entry, scores, coordinates, vector in rows:
            if segment_id := self._insert_segment(database, entry, scores):
                insert_row(database, "features", id=segment_id, features=vector.tobytes())
                insert_row(database, "coordinates", id=segment_id, coordinates=coordinates.astype("<f2").tobytes())
                insert_row(
                    database, "fingerprints", id=segment_id, fingerprint=subsample_fingerprint(entry.fingerprint)
                )
                if head.head.input_name == "coordinates":
                    database.execute(
                        """DELETE FROM features WHERE id = ? AND ? = (
                            SELECT space_id FROM segments JOIN recordings ON recordings.id = recording_id
                            WHERE segments.id = features.id
                        )""",
                        [segment_id - FEATURE_BUDGET_BYTES // vector.nbytes, space_id],
                    )

    def _find_originals(self, database: sqlite3.Connection, entries: Sequence[HistoryEntry]) -> list[_Original | None]:
        if self._detect_lossy_copies:
            return _find_originals(database, entries, self._recording_id)
        return [_find_by_hash(database, entry) for entry in entries]

    def _insert_segment(self, database: sqlite3.Connection, entry: HistoryEntry, scores: Floats) -> int | None:
        return insert_row(
            database,
            "segments",
            recording_id=self._recording_id,
            hash=entry.hash,
            time=entry.time.timestamp(),
            day=entry.time.toordinal(),
            start_s=entry.start_s,
            duration_s=entry.duration_s,
            channel=entry.channel,
            is_user=entry.is_user,
            excluded_since=time.time() if entry.is_user is False else None,
            scores=scores.tobytes(),
            embedding=quantize_embedding(entry.embedding),
        )


def find_segments_by_day(store: UserStore, day: date) -> list[StoredSegment]:
    return _load_stored_segments(store, "day = ?", day.toordinal())


def find_segments_by_audio(store: UserStore, entries: Sequence[HistoryEntry]) -> list[StoredSegment]:
    """Return the history's segments that have the audio of `entries`, in any encoding and from any encoder."""
    with store.read() as database:
        originals = _find_originals(database, entries, 0) if database else []
    segment_ids = dict.fromkeys(original.id for original in originals if original)
    return [each for segment_id in segment_ids for each in _load_stored_segments(store, "segments.id = ?", segment_id)]


def _load_stored_segments(store: UserStore, condition: str, value: int) -> list[StoredSegment]:
    rows = store.query(
        "SELECT hash, encoder_id, duration_s, embedding FROM segments JOIN recordings ON recordings.id = recording_id "
        f"WHERE {condition} ORDER BY time",
        value,
    )
    return [
        StoredSegment(segment_hash, encoder_id, duration_s, dequantize_embeddings([blob])[0] if blob else None)
        for segment_hash, encoder_id, duration_s, blob in rows
    ]


def _find_originals(
    database: sqlite3.Connection, entries: Sequence[HistoryEntry], own_recording_id: int
) -> list[_Original | None]:
    """Return the stored segment that each entry duplicates, if any.

    A lossy copy can have a few different segment boundaries. So if at least half of the speech is a lossy copy of one
    recording, at one time offset, the remaining entries are matched to that recording's segments by their position.
    """
    originals = [
        _find_by_hash(database, entry) or _find_by_fingerprint(database, entry, own_recording_id) for entry in entries
    ]
    pairs = list(zip(entries, originals, strict=True))
    copies = [(entry, original) for entry, original in pairs if original and original.hash != entry.hash]
    if not copies:
        return originals
    offset_s = median_low(original.start_s - entry.start_s for entry, original in copies)
    aligned = [pair for pair in copies if abs(pair[1].start_s - pair[0].start_s - offset_s) <= _COPY_TOLERANCE_S]
    anchor = aligned[0][1]
    aligned_s = sum(entry.duration_s for entry, original in aligned if original.recording_id == anchor.recording_id)
    if 2 * aligned_s < sum(entry.duration_s for entry in entries):
        return originals
    return [original or _find_by_position(database, entry, anchor, offset_s) for entry, original in pairs]


def _select_original(database: sqlite3.Connection, condition: str, *parameters: object) -> _Original | None:
    statement = f"SELECT id, recording_id, start_s, hash FROM segments WHERE {condition}"
    row = database.execute(statement, parameters).fetchone()
    return _Original(*row) if row else None


def _find_by_hash(database: sqlite3.Connection, entry: HistoryEntry) -> _Original | None:
    return _select_original(database, "hash = ?", entry.hash)


def _find_by_fingerprint(database: sqlite3.Connection, entry: HistoryEntry, own_recording_id: int) -> _Original | None:
    candidates = database.execute(
        f"""SELECT id, fingerprint FROM fingerprints WHERE id IN (
            SELECT id FROM segments WHERE duration_s BETWEEN :duration - :tolerance AND :duration + :tolerance
            ORDER BY abs(start_s - :start) > :tolerance, id DESC LIMIT {_MAX_COPY_CANDIDATES}
        )""",
        {"duration": entry.duration_s, "start": entry.start_s, "tolerance": _COPY_TOLERANCE_S},
    ).fetchall()
    if (index := find_near_duplicate(entry.fingerprint, [fingerprint for _, fingerprint in candidates])) is None:
        return None
    return _select_original(database, "id = ? AND recording_id != ?", candidates[index][0], own_recording_id)


def _find_by_position(
    database: sqlite3.Connection, entry: HistoryEntry, anchor: _Original, offset_s: float
) -> _Original | None:
    """Return the segment of the recording of `anchor` that overlaps the midpoint of `entry`."""
    return _select_original(
        database,
        "id BETWEEN ? AND ? AND recording_id = ? AND channel IS ? AND ? BETWEEN start_s AND start_s + duration_s",
        *(anchor.id - _MAX_COPY_ID_DISTANCE, anchor.id + _MAX_COPY_ID_DISTANCE, anchor.recording_id),
        *(entry.channel, entry.start_s + entry.duration_s / 2 + offset_s),
    )
