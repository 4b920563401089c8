"""The evidence on whose speech a segment is: the enrolment, explicit labels and corrections."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Final, Self

import numpy as np

from edge_sdk.model import SpeakerVerificationConfig
from edge_sdk.types import Floats
from edge_sdk.user.enrolment import Enrolment, sum_durations
from edge_sdk.user.records import EncoderMapper, StoredSegment
from edge_sdk.user.speaker_verification import Evidence, SpeakerCentroid, SpeakerReference, merge_centroids
from edge_sdk.user.store import UserStore, insert_row

_MAX_LABELLED_EMBEDDINGS: Final = 500
_CARRIED_REFERENCE_LIMIT_S: Final = 60.0
"""Seconds of native enrolment from which the user's centroids of other encoders are no longer used."""


@dataclass(frozen=True, eq=False)
class SpeakerEvidence:
    """An immutable snapshot of all that attribution depends on, with embeddings mapped to the loaded encoder."""

    config: SpeakerVerificationConfig
    encoder_id: str
    enrolment: Enrolment
    centroids: Sequence[StoredSegment]
    """The centroids of speech that was evicted from the enrolment or migrated. Their `hash` is unused."""
    labelled: Sequence[StoredSegment]
    labels: dict[int, bool]
    """`is_user` by hash, for each segment that was labelled, corrected or vouched for."""

    @classmethod
    def load(cls, store: UserStore, mapper: EncoderMapper, config: SpeakerVerificationConfig) -> Self:
        def decode_rows(rows: Iterable[tuple[int, str, float, bytes | None]]) -> list[StoredSegment]:
            return mapper.map_records(map(StoredSegment.from_row, rows))

        columns = "hash, encoder_id, duration_s, embedding"
        rows = store.query(f"SELECT {columns}, TRUE FROM corrections ORDER BY id")
        rows += store.query(f"SELECT {columns}, is_user FROM labels ORDER BY id")
        enrolment = Enrolment.load(store, mapper)
        labels = {each.hash: True for each in enrolment.carried + enrolment.native if each.vouched}
        labels |= {row[0]: bool(row[4]) for row in rows}
        labelled = list({row[0]: row[:4] for row in rows}.values())[-_MAX_LABELLED_EMBEDDINGS:]
        centroids = store.query("SELECT 0, encoder_id, duration_s, embedding FROM centroids ORDER BY id")
        return cls(config, mapper.encoder_id, enrolment, decode_rows(centroids), decode_rows(labelled), labels)

    @cached_property
    def reference(self) -> SpeakerReference | None:
        """The speaker reference, or None while under `min_reference_s` of speech with embeddings is enrolled."""
        return self._build_reference(confirmed_only=False)

    @cached_property
    def _live_reference(self) -> SpeakerReference | None:
        """The reference for enrolling from a stream, which may contain many strangers.

        It has no clusters of unconfirmed speech, because one false acceptance would form a cluster that admits more.
        """
        return self._build_reference(confirmed_only=True)

    def _build_reference(self, *, confirmed_only: bool) -> SpeakerReference | None:
        enrolled = [*self.centroids, *self.enrolment.carried, *self.enrolment.native]
        if sum(each.duration_s for each in enrolled if each.embedding is not None) < self.config.min_reference_s:
            return None
        cluster = partial(self._cluster_user_speech, confirmed_only=confirmed_only)
        user = self._compute_directions(cluster(carried=False), keep_longest=True)
        if sum_durations(self.enrolment.native) < _CARRIED_REFERENCE_LIMIT_S or not user:
            carried = self._compute_directions(cluster(carried=True), keep_longest=True)
            user += (direction / np.float32(self.config.carried_reliability) for direction in carried)
        others = _select_evidence(each for each in self.labelled if not self.labels[each.hash])
        other = self._compute_directions(merge_centroids([], others, self.config, self.config.enrolment_threshold))
        return SpeakerReference(self.config, np.array(user), np.array(other))

    def compute_similarity(self, embedding: Floats | None, duration_s: float) -> float | None:
        """Return the similarity of `embedding` to the reference, or None if either is missing."""
        if embedding is None or self.reference is None:
            return None
        return float(self.reference.compute_similarities(embedding, duration_s))

    def verify(
        self,
        segment_hash: int,
        embedding: Floats | None,
        duration_s: float,
        *,
        for_enrolment: bool = False,
        is_live: bool = False,
    ) -> bool | None:
        """Return the segment's label, or else whether `embedding` matches the reference. None means unknown."""
        if (label := self.labels.get(segment_hash)) is not None:
            return label
        if embedding is None or (reference := self._live_reference if is_live else self.reference) is None:
            return None
        similarity = float(reference.compute_similarities(embedding, duration_s))
        return similarity >= (self.config.enrolment_threshold if for_enrolment else self.config.threshold)

    def _cluster_user_speech(self, *, carried: bool, confirmed_only: bool) -> list[Evidence]:
        """Return the overall centroid and those of clusters, of either the native or the carried evidence."""

        def select(segments: Iterable[StoredSegment]) -> list[Evidence]:
            return _select_evidence(each for each in segments if (each.encoder_id != self.encoder_id) == carried)

        enrolment = self.enrolment.carried + self.enrolment.native
        enrolled, centroids = select(enrolment), select(self.centroids)
        if enrolled:
            embeddings, durations_s = zip(*enrolled, strict=True)
            mean = np.average(embeddings, axis=0, weights=durations_s).astype(np.float32)
            centroids = merge_centroids(centroids, [Evidence(mean, sum(durations_s))], self.config, -math.inf)
        members = select(each for each in enrolment if each.vouched or not confirmed_only)
        members += select(each for each in self.labelled if self.labels[each.hash])
        return centroids + merge_centroids([], members, self.config, self.config.cluster_threshold)

    def _compute_directions(self, centroids: Sequence[Evidence], *, keep_longest: bool = False) -> list[Floats]:
        min_duration_s = self.config.min_centroid_s
        if keep_longest:
            min_duration_s = min(min_duration_s, max((each.duration_s for each in centroids), default=0))
        return [
            SpeakerCentroid(self.config, duration_s, embedding).compute_direction()
            for embedding, duration_s in centroids
            if duration_s >= min_duration_s
        ]


def label_segments(store: UserStore, segments: Sequence[StoredSegment], *, is_user: bool) -> None:
    """Store explicit labels. Segments that are labelled as another speaker's also leave the enrolment."""
    hashes = [(segment.hash,) for segment in segments]
    with store.write("speaker", "corrections") as database:
        database.executemany("DELETE FROM labels WHERE hash = ?", hashes)
        for segment in segments:
            insert_row(database, "labels", **segment.to_columns(), is_user=is_user)
        state = is_user, None if is_user else time.time()
        statement = "UPDATE segments SET is_user = ?, excluded_since = ? WHERE hash = ?"
        database.executemany(statement, (state + each for each in hashes))
        if not is_user:
            database.executemany("DELETE FROM enrolment WHERE hash = ?", hashes)
            database.executemany("DELETE FROM enrolled_hashes WHERE hash = ?", hashes)


def _select_evidence(segments: Iterable[StoredSegment]) -> list[Evidence]:
    return [Evidence(each.embedding, each.duration_s) for each in segments if each.embedding is not None]
