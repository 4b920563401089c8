"""Derives the history's attribution and scores from the current evidence and head, and summarises it by period."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from edge_sdk.errors import EnrolmentError
from edge_sdk.model import KernelConfig, ProjectedFeatures
from edge_sdk.summary import Summary, summarise_rows
from edge_sdk.types import SCALES, Floats, Ints
from edge_sdk.user.corrections import CorrectedHead, load_corrections
from edge_sdk.user.heads import load_head
from edge_sdk.user.history import dequantize_embeddings, get_scorer_revision
from edge_sdk.user.records import decode_matrix
from edge_sdk.user.speaker_verification import pool_linked_embeddings
from edge_sdk.user.state import UserState
from edge_sdk.user.store import WriteLease, set_meta

type Period = Literal["day", "week"]

RETENTION_S: Final = 90 * 86_400
"""How long another speaker's segments are kept."""
MIN_CORROBORATING_DAYS: Final = 7
"""Segments that were excluded by inference expire only once the reference has matched speech on this many days."""

_UNKNOWN: Final = -1
_BATCH_SIZE: Final = 2048
_NO_SCORES: Final = np.full(len(SCALES), np.nan, np.float32).tobytes()


@dataclass(eq=False)
class HistoryPartition:
    """The segments that were recorded in one space, as columns in the order of their ids."""

    encoder_id: str
    space_id: str | None
    """None for segments that were migrated from format 2. They have features and no coordinates."""
    feature_type: str
    ids: Ints
    times: NDArray[np.float64]
    days: Ints
    durations_s: NDArray[np.float64]
    attributions: Ints
    """1 for the user, 0 for another speaker, and -1 if unknown."""
    scores: Floats
    """NaN where no model has scored a migrated segment yet."""
    uses_current_head: bool = False

    @property
    def is_counted(self) -> NDArray[np.bool_]:
        counted: NDArray[np.bool_] = (self.attributions != 0) & ~np.isnan(self.scores[:, 0])
        return counted


def derive_history(state: UserState) -> list[HistoryPartition]:
    """Return the history with current attributions and scores. Write back those that changed, and apply expiry."""
    store, lease = state.store, WriteLease(state.store)
    store.refresh()
    revisions, histories = _get_revisions(state), []
    attribution_changes: list[tuple[int, int]] = []
    score_changes: list[tuple[bytes, int]] = []
    for encoder_id, space_id, feature_type in store.query(
        "SELECT DISTINCT encoder_id, space_id, feature_type FROM recordings"
    ):
        rows = store.query(
            f"""SELECT id, time, day, duration_s, ifnull(is_user, {_UNKNOWN}), hash,
            recording_id << 8 | ifnull(channel + 1, 0), ifnull(scores, ?), embedding
            FROM segments WHERE recording_id IN (SELECT id FROM recordings WHERE encoder_id = ? AND space_id IS ?)
            ORDER BY id""",
            _NO_SCORES,
            encoder_id,
            space_id,
        )
        if not rows:
            continue
        *columns, scores, embeddings = zip(*rows, strict=True)
        ids, times, days, durations_s, attributions, hashes, track_ids = map(np.array, columns)
        history = HistoryPartition(
            encoder_id, space_id, feature_type, ids, times, days, durations_s, attributions, decode_matrix(scores)
        )
        stored_attributions, stored_scores = history.attributions.copy(), history.scores.copy()
        _attribute(state, history, hashes, track_ids, embeddings)
        _rescore(state, history)
        changed = history.attributions != stored_attributions
        attribution_changes += zip(history.attributions[changed].tolist(), history.ids[changed].tolist(), strict=True)
        changed = (history.scores != stored_scores).any(axis=1) & ~np.isnan(history.scores[:, 0])
        blobs = history.scores[changed].view(f"V{len(_NO_SCORES)}").ravel().tolist()
        score_changes += zip(blobs, history.ids[changed].tolist(), strict=True)
        histories.append(history)
    expired_count = 0
    is_rescored = histories and store.meta.get("scored_with") != get_scorer_revision(state)
    if attribution_changes or score_changes or is_rescored or _has_expiry_candidates(state):
        with suppress(EnrolmentError), store.write(lease=lease) as database:  # a full disk must not hide the trend
            if _get_revisions(state) == revisions:
                _write_back(state, database, attribution_changes, score_changes)
                expired_count = _delete_expired(database)
    return derive_history(state) if expired_count else histories


def expire_segments(state: UserState) -> None:
    """Delete other speakers' expired segments. It derives the attribution first, so it runs once a day at most."""
    if time.time() - state.store.meta.get("expiry_checked_at", 0) > 86_400 and _has_expiry_candidates(state):
        derive_history(state)


def compute_trend(state: UserState, by: Period) -> dict[date, Summary]:
    """Return a summary for each period that has speech, keyed by its first date. Weeks start on Monday."""
    if by not in ("day", "week"):
        raise ValueError(f'by must be "day" or "week", not {by!r}')
    if not (histories := derive_history(state)):
        return {}
    manifest, classifier = state.model.manifest, state.model.emotion_classifier
    scores = np.concatenate(_align_partitions(state, histories))
    times, days, durations_s, attributions, is_counted = (
        np.concatenate([getattr(history, name) for history in histories])
        for name in ("times", "days", "durations_s", "attributions", "is_counted")
    )
    labels, emotions = manifest.emotion_labels if classifier else (), np.full(len(days), "")
    if classifier:
        emotions = np.array(labels)[classifier(np.nan_to_num(scores), durations_s).argmax(axis=1)]
    scores[:, [scale not in manifest.scales for scale in SCALES]] = np.nan
    first_days = days if by == "day" else days - (days - 1) % 7  # ordinal 1 is a Monday
    order, trend = np.lexsort((times, first_days)), {}
    for rows in np.split(order, np.flatnonzero(np.diff(first_days[order])) + 1):
        counted, excluded_s = rows[is_counted[rows]], float(durations_s[rows[attributions[rows] == 0]].sum())
        if len(counted) or excluded_s:
            trend[date.fromordinal(first_days[rows[0]])] = summarise_rows(
                durations_s[counted], scores[counted], emotions[counted], labels, excluded_seconds=excluded_s
            )
    return trend


def _get_revisions(state: UserState) -> tuple[object, ...]:
    return state.store.meta.get("speaker"), get_scorer_revision(state)


def _attribute(
    state: UserState, history: HistoryPartition, hashes: Ints, track_ids: Ints, blobs: Sequence[bytes]
) -> None:
    """Update `history.attributions`. Another encoder's stay as that encoder inferred them, unless they are unknown."""
    evidence, is_native = state.evidence.get(), history.encoder_id == state.mapper.encoder_id
    is_labelled = np.isin(hashes, list(evidence.labels))
    rows = np.flatnonzero(np.fromiter(map(bool, blobs), bool))
    rows = rows[np.argsort(track_ids[rows], kind="stable")]
    if is_native:
        history.attributions[rows] = _UNKNOWN
    is_undecided = history.attributions[rows] == _UNKNOWN
    if evidence.reference and is_undecided.any():
        embeddings = dequantize_embeddings([blobs[row] for row in rows.tolist()])
        if (mapped := state.mapper.map_embeddings(history.encoder_id, embeddings)) is not None:
            durations_s, config = history.durations_s[rows].astype(np.float32), evidence.config
            pooled = pool_linked_embeddings(mapped, durations_s, track_ids[rows], config)
            reference = evidence.reference.adapt(*pooled, weights=durations_s * ~is_labelled[rows])
            threshold = config.threshold * (1 if is_native else config.carried_reliability)
            history.attributions[rows[is_undecided]] = (reference.compute_similarities(*pooled) >= threshold)[
                is_undecided
            ]
    history.attributions[is_labelled] = [evidence.labels[each] for each in hashes[is_labelled].tolist()]


def _rescore(state: UserState, history: HistoryPartition) -> None:
    """Update `history.scores`. Where the vectors for the current head are lacking, the stored scores stay."""
    is_native, is_missing = history.encoder_id == state.mapper.encoder_id, np.isnan(history.scores[:, 0])
    is_current = state.store.meta.get("scored_with") == get_scorer_revision(state) and not is_missing.any()
    head, rows = state.corrected_head.get(), np.arange(len(history.ids))
    if history.space_id == state.model.projection.id and head.head.input_name == "coordinates":
        history.uses_current_head = True
        for batch, coordinates in () if is_current else _read_vectors(state, history, rows, "coordinates"):
            history.scores[batch] = head.score_projected(ProjectedFeatures(coordinates, coordinates[:, :0]))
        return
    source_head = _load_source_head(state, history.encoder_id) if history.space_id is None else None
    if is_native and not source_head:
        feature_ids = [each for (each,) in state.store.query("SELECT id FROM features")]
        history.uses_current_head = bool(np.isin(history.ids, feature_ids).all())
    if is_current or not (is_native and (source_head or history.uses_current_head)):
        rows = rows[is_missing & state.mapper.can_map(history.encoder_id)]
    score = source_head or _map_to_current_head(state, history.encoder_id)
    for batch, features in _read_vectors(state, history, rows, "features"):
        history.scores[batch] = score(features)


def _load_source_head(state: UserState, encoder_id: str) -> CorrectedHead | None:
    """Return the head and corrections of the released model of `encoder_id`, if the loaded model includes it."""
    migration = state.mapper.load_migration(encoder_id)
    if not (source := migration and migration.source) or source.bundle_id == state.model.manifest.bundle_id:
        return None
    corrections = [each for each in load_corrections(state.store) if each.encoder_id == encoder_id]
    head = load_head(state.store, source.bundle_id, source.head).head
    return CorrectedHead(head, source.project, corrections, KernelConfig(), encoder_id)


def _map_to_current_head(state: UserState, encoder_id: str) -> Callable[[Floats], Floats]:
    head = state.corrected_head.get()
    return lambda features: head(state.mapper.map_features(encoder_id, features))


def _read_vectors(
    state: UserState, history: HistoryPartition, rows: Ints, table: Literal["features", "coordinates"]
) -> Iterator[tuple[Ints, Floats]]:
    """Yield batches of the ascending indices `rows` with their vectors. Rows that `table` lacks are omitted."""
    dtype = history.feature_type if table == "features" else "<f2"
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = rows[start : start + _BATCH_SIZE]
        id_range = history.ids[batch[[0, -1]]].tolist()
        blobs = dict(state.store.query(f"SELECT id, {table} FROM {table} WHERE id BETWEEN ? AND ?", *id_range))
        if len(batch := batch[np.isin(history.ids[batch], list(blobs))]):
            yield batch, decode_matrix([blobs[each] for each in history.ids[batch].tolist()], dtype)


def _align_partitions(state: UserState, histories: list[HistoryPartition]) -> list[Floats]:
    """Return each partition's scores, shifted to one common level so that a new model causes no step in the trend.

    The bias of stored scores is estimated by scoring the partition's latest features with the current head. The common
    level is the mean of the partitions' levels, weighted by their speech, so the past is unchanged until new speech is
    added.
    """
    biases = np.zeros((len(histories), len(SCALES)), np.float32)
    weights = np.array([history.durations_s[history.is_counted].sum() for history in histories])
    if np.count_nonzero(weights) < 2:
        return [history.scores for history in histories]
    for bias, history in zip(biases, histories, strict=True):
        if not history.uses_current_head and state.mapper.can_map(history.encoder_id):
            score = _map_to_current_head(state, history.encoder_id)
            rows = np.flatnonzero(history.is_counted)[-_BATCH_SIZE:]
            for batch, features in _read_vectors(state, history, rows, "features"):
                bias[:] = np.average(history.scores[batch] - score(features), 0, history.durations_s[batch])
    shifts = np.average(biases, 0, weights).astype(np.float32) - biases
    return [(history.scores + shift).clip(-1, 1) for history, shift in zip(histories, shifts, strict=True)]


def _write_back(
    state: UserState, database: sqlite3.Connection, attributions: list[tuple[int, int]], scores: list[tuple[bytes, int]]
) -> None:
    statement = f"UPDATE segments SET is_user = nullif(?, {_UNKNOWN}), excluded_since = NULL WHERE id = ?"
    database.executemany(statement, attributions)
    database.executemany("UPDATE segments SET scores = ? WHERE id = ?", scores)
    set_meta(database, expiry_checked_at=time.time(), scored_with=get_scorer_revision(state))


def _has_expiry_candidates(state: UserState) -> bool:
    return bool(state.store.query("SELECT 1 FROM segments WHERE excluded_since < ? LIMIT 1", time.time() - RETENTION_S))


def _delete_expired(database: sqlite3.Connection) -> int:
    """Delete the segments that have been excluded for `RETENTION_S`, since their recording or their explicit label."""
    return database.execute(
        """DELETE FROM segments WHERE excluded_since < ? AND (
            hash IN (SELECT hash FROM labels WHERE NOT is_user)
            OR (SELECT count(DISTINCT day) FROM segments WHERE is_user AND embedding IS NOT NULL) >= ?
        )""",
        [time.time() - RETENTION_S, MIN_CORROBORATING_DAYS],
    ).rowcount
