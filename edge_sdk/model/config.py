"""Post-processing constants from a model's manifest. A key that a manifest lacks takes the default given here.

A field's `key` metadata is its name in manifest.json, where that differs from the field's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from numpy.typing import NDArray

from edge_sdk.types import Floats

EMOTION_NORMS: Final[dict[str, Sequence[float]]] = {
    "neutral": [0.0, 0.0, 0.0],
    "happy": [0.81, 0.51, 0.46],
    "sad": [-0.63, -0.27, -0.33],
    "angry": [-0.51, 0.59, 0.25],
    "fearful": [-0.64, 0.6, -0.43],
    "disgusted": [-0.6, 0.35, 0.11],
    "surprised": [0.4, 0.67, -0.13],
}
"""Valence, arousal and dominance of each emotion label, from Russell and Mehrabian (1977)."""


@dataclass(frozen=True, kw_only=True)
class SpeakerVerificationConfig:
    """Thresholds on the cosine similarity of speaker embeddings. Stored under the manifest's `answers`."""

    min_reference_s: float = field(default=8.0, metadata={"key": "voice_known_s"})
    """Seconds of enrolled speech required before verification starts."""
    threshold: float = field(default=0.55, metadata={"key": "voice_threshold"})
    """Minimum cosine between a long segment's embedding and the centroid of a long enrolment."""
    enrolment_threshold: float = 0.6
    """The threshold for enrolling a segment. It is stricter, because an accepted impostor shifts the centroid."""
    unit_snr_duration_s: float = field(default=1.0, metadata={"key": "voice_noise_s"})
    """Speech duration at which an embedding's noise power equals its signal power. Scales the thresholds."""
    link_threshold: float = 0.6
    """Minimum cosine between two long segments of a recording for their embeddings to be pooled."""
    cluster_threshold: float = 0.7
    """Minimum cosine for a segment of the user to join an existing cluster of their speech, instead of starting one."""
    min_centroid_s: float = 4.0
    """Seconds of labelled speech required for a centroid to affect other segments."""
    carried_reliability: float = 1.0
    """Expected cosine between a centroid mapped from another encoder and this encoder's centroid of that speaker."""


@dataclass(frozen=True, kw_only=True)
class DiarizationConfig:
    """Parameters of speaker change detection and speaker identification. Stored under `diarization`."""

    change_threshold: float = 0.6
    """A segment is split where the discounted cosine distance between two adjacent windows exceeds this."""
    change_window_s: float = 2.4
    """The maximum duration of each window."""
    change_noise_s: float = 0.6
    """The distance is divided by 1 + `change_noise_s` * (the sum of the windows' inverse durations)."""
    change_pause_weight: float = 0.5
    """In a pause, the distance is multiplied by 1 + `change_pause_weight`."""
    min_turn_s: float = 0.64
    """The minimum duration of each window."""
    identification_threshold: float = 0.425
    """The similarity at which a group's member and a guest are equally probable."""
    identification_scale: float = 12.0
    """The factor from a member's similarity above that threshold to their logit. A guest's logit is 0."""


@dataclass(frozen=True, kw_only=True)
class QualityConfig:
    """Thresholds of the audio quality warnings. Stored under the manifest's `answers`."""

    short_s: float = 1.0
    """A segment with fewer seconds of speech is reported as short."""
    clipped_ratio: float = 0.92
    """A segment is clipped if its 98.5th amplitude percentile exceeds this fraction of its 99.5th."""
    narrowband_db: float = -32.0
    """A segment is narrowband if its power above 4.3 kHz, relative to the power around 3 kHz, is below this level."""


@dataclass(frozen=True, kw_only=True)
class AgitationConfig:
    """A linear detector of agitated speech, relative to the enrolment. Stored under the manifest's `answers`."""

    weights: Sequence[float] = field(default_factory=lambda: [-1.0, 1.0, 0.0], metadata={"key": "upset_weights"})
    """Weights of the changes in valence, arousal and dominance."""
    threshold: float = field(default=0.4, metadata={"key": "upset_rise"})
    """The weighted sum of changes above which speech is agitated."""

    def detect_agitation(self, scores: Floats, enrolment_scores: Floats) -> NDArray[np.bool_]:
        """Return True for each row of `scores` that is agitated relative to the median of `enrolment_scores`.

        Besides exceeding `threshold`, valence must be below that median and arousal above it.
        """
        changes = scores - np.median(enrolment_scores, axis=0)
        valence, arousal, _ = changes.T
        agitated: NDArray[np.bool_] = (changes @ self.weights > self.threshold) & (valence < 0) & (arousal > 0)
        return agitated


@dataclass(frozen=True, kw_only=True)
class KernelConfig:
    """Hyperparameters of the Gaussian-process regression on a user's corrections. Stored under `corrections`.

    The kernel is a sum of terms, whose variances are in squared score units. The defaults were selected by
    leave-one-corpus-out validation on the training corpora.
    """

    offset_variance: float = field(default=0.005, metadata={"key": "offset"})
    """Variance of the constant term."""
    score_variance: float = field(default=0.03, metadata={"key": "by_scores"})
    """Variance of the term that is linear in the head's scores."""
    coordinate_variance: float = field(default=0.1, metadata={"key": "by_coordinates"})
    """Variance of the term that is linear in the projected features."""
    rbf_variance: float = field(default=0.2, metadata={"key": "local"})
    """Variance of the RBF term."""
    noise_variance: float = field(default=0.02, metadata={"key": "noise"})
    """Variance of the label noise."""
    rbf_bandwidth: float = field(default=0.5, metadata={"key": "reach"})
    """Mean squared difference of projected features at which the RBF term falls to 1/e."""
    huber_delta: float = field(default=1.5, metadata={"key": "largest_error"})
    """Residual, in standard deviations, beyond which a label's influence stops growing."""
    label_scale: float = field(default=1.15, metadata={"key": "stretch"})
    """Factor on the labels' deviations from their mean. It compensates for the regression's shrinkage."""
    full_bandwidth_count: int = 10
    """Number of corrected segments from which the kernel has its full extent. With fewer, it is more local."""
