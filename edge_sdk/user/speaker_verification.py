"""Speaker verification by cosine similarity to centroids of speaker embeddings. It is not authentication."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_sdk.model import TARGET_SECONDS, SpeakerVerificationConfig
from edge_sdk.types import Floats

CONTEXT_SEGMENTS: Final = 8
"""A segment's embedding is pooled with those of at most this many segments on each side."""

_POOLING_BATCH_SIZE: Final = 64


def compute_reliability(duration_s: float | Floats, config: SpeakerVerificationConfig) -> Any:
    """Return the expected cosine between an embedding of `duration_s` seconds and the speaker's true centroid."""
    return (duration_s / (duration_s + config.unit_snr_duration_s)) ** 0.5


def normalize_rows(vectors: NDArray[Any]) -> Floats:
    """Scale each row to unit length. Rows of zeros stay zero."""
    vectors = vectors.astype(np.float32, copy=False)
    normalized: Floats = vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-12)[..., None]
    return normalized


@dataclass(frozen=True, eq=False)
class SpeakerCentroid:
    """The duration-weighted mean of the speaker embeddings of `duration_s` seconds of speech."""

    config: SpeakerVerificationConfig
    duration_s: float = 0.0
    mean: Floats | None = None

    @property
    def is_known(self) -> bool:
        return self.duration_s >= self.config.min_reference_s

    def add(self, embedding: Floats | None, duration_s: float) -> SpeakerCentroid:
        """Return the centroid with one more embedding. Beyond `TARGET_SECONDS`, older speech decays exponentially."""
        if embedding is None:
            return self
        total_s = min(self.duration_s, TARGET_SECONDS) + duration_s
        weight = np.float32(duration_s / total_s)
        mean = embedding if self.mean is None else self.mean + (embedding - self.mean) * weight
        return SpeakerCentroid(self.config, total_s, mean)

    def compute_direction(self) -> Floats:
        """Return the vector whose dot product with a unit embedding estimates its cosine to the true centroid."""
        assert self.mean is not None
        direction: Floats = normalize_rows(self.mean) / np.float32(compute_reliability(self.duration_s, self.config))
        return direction

    def verify(self, embedding: Floats | None, duration_s: float, *, for_enrolment: bool = False) -> bool | None:
        """Return True if `embedding` matches this centroid, or None without an embedding or enough reference speech."""
        if embedding is None or not self.is_known:
            return None
        threshold = self.config.enrolment_threshold if for_enrolment else self.config.threshold
        return bool(embedding @ self.compute_direction() >= threshold * compute_reliability(duration_s, self.config))


class Evidence(NamedTuple):
    """The speaker embedding of a segment, or the mean embedding of several, with the duration of their speech."""

    embedding: Floats
    duration_s: float


def merge_centroids(
    centroids: Sequence[Evidence], items: Iterable[Evidence], config: SpeakerVerificationConfig, threshold: float
) -> list[Evidence]:
    """Add each item to the most similar centroid, or make it a new centroid if no similarity reaches `threshold`."""
    clusters = [SpeakerCentroid(config, duration_s, embedding) for embedding, duration_s in centroids]
    directions = np.array([cluster.compute_direction() for cluster in clusters])
    for embedding, duration_s in items:
        single = SpeakerCentroid(config, duration_s, embedding)
        direction = single.compute_direction()
        if clusters and (similarities := directions @ direction).max() >= threshold:
            index = int(similarities.argmax())
            clusters[index] = clusters[index].add(embedding, duration_s)
            directions[index] = clusters[index].compute_direction()
        else:
            clusters.append(single)
            directions = np.vstack([directions.reshape(-1, len(direction)), direction])
    return [Evidence(cluster.mean, cluster.duration_s) for cluster in clusters if cluster.mean is not None]


@dataclass(frozen=True, eq=False)
class SpeakerReference:
    """The directions of the centroids of the user's speech, and of speech that was labelled as someone else's."""

    config: SpeakerVerificationConfig
    user_directions: Floats
    other_directions: Floats

    def compute_similarities(self, embeddings: Floats, durations_s: float | Floats) -> Floats:
        """Return each unit embedding's duration-compensated cosine to the nearest centroid of the user.

        The result is -1 for an embedding that matches another speaker's centroid, and more closely.
        """
        reliability = compute_reliability(durations_s, self.config)
        user: Floats = (embeddings @ self.user_directions.T).max(axis=-1) / reliability
        if not len(self.other_directions):
            return user
        other = (embeddings @ self.other_directions.T).max(axis=-1) / reliability
        return np.where((other > user) & (other >= self.config.enrolment_threshold), np.float32(-1), user)

    def adapt(self, embeddings: Floats, durations_s: Floats, weights: Floats) -> SpeakerReference:
        """Return the reference with one more centroid: that of the `embeddings` that match it closely.

        An enrolment is mostly neutral speech. This centroid also covers the emotions and microphones of daily use.
        """
        weights = weights * (self.compute_similarities(embeddings, durations_s) >= self.config.enrolment_threshold)
        if (total_s := float(weights.sum())) < self.config.min_reference_s:
            return self
        direction = SpeakerCentroid(self.config, total_s, weights @ embeddings).compute_direction()
        return SpeakerReference(self.config, np.vstack([self.user_directions, direction]), self.other_directions)


def pool_linked_embeddings(
    embeddings: Floats, durations_s: Floats, track_ids: NDArray[Any], config: SpeakerVerificationConfig
) -> tuple[Floats, Floats]:
    """Pool each segment's unit embedding with those of nearby segments that appear to have the same speaker.

    Args:
        embeddings: One row for each segment, in the order of recording.
        durations_s: The duration of each segment.
        track_ids: Equal for the segments of one channel of one recording.
        config: Supplies `link_threshold`.

    Returns:
        The pooled unit embeddings, and the seconds of speech behind each.
    """
    sums, totals_s = np.empty_like(embeddings), np.empty_like(durations_s)
    reliability, indices = compute_reliability(durations_s, config), np.arange(len(embeddings))
    for start in range(0, len(embeddings), _POOLING_BATCH_SIZE):
        rows = slice(start, start + _POOLING_BATCH_SIZE)
        columns = slice(max(start - CONTEXT_SEGMENTS, 0), rows.stop + CONTEXT_SEGMENTS)
        distances = np.abs(indices[rows, None] - indices[columns])
        thresholds = config.link_threshold * reliability[rows, None] * reliability[columns]
        is_linked = (embeddings[rows] @ embeddings[columns].T >= thresholds) & (distances <= CONTEXT_SEGMENTS)
        weights = ((is_linked & (track_ids[rows, None] == track_ids[columns])) | (distances == 0)) * durations_s[
            columns
        ]
        sums[rows], totals_s[rows] = weights @ embeddings[columns], weights.sum(axis=1)
    return normalize_rows(sums), totals_s
