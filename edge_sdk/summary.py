"""Aggregates segments: total duration, each scale's mean with a confidence interval, and emotion class fractions."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from edge_sdk.segment import Segment
from edge_sdk.types import SCALES, Floats

_PRIOR_STD: Final = 0.25
_PRIOR_COUNT: Final = 2
"""The variance is shrunk toward `_PRIOR_STD` with this many pseudo-observations, since a few can agree by chance."""
_MAX_AUTOCORRELATION: Final = 0.8


@dataclass(frozen=True)
class Mean:
    """The mean score on one scale, and its 95% confidence interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Duration-weighted statistics of segments. A value that no segment has is None."""

    seconds: float
    """The total duration of the speech, without pauses."""
    segments: int
    valence: Mean | None
    arousal: Mean | None
    dominance: Mean | None
    shares: dict[str, float] | None
    """For each emotion class, the fraction of the speech in which it was the most probable."""
    excluded_seconds: float = 0.0
    """In a trend, the duration of the period's speech that was attributed to other speakers."""

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as JSON-serializable values."""
        return asdict(self)


def summarise(segments: Iterable[Segment]) -> Summary:
    """Aggregate `segments`.

    Args:
        segments: One speaker's segments, in chronological order. Interim readings are ignored.

    Returns:
        The summary, with `seconds=0` if there are no segments. An interval covers the variation between segments, and
        not the model's errors.
    """
    durations_s, scores, emotions = [], [], []
    emotion_labels: dict[str, None] = {}
    for segment in segments:
        if segment.is_final:
            durations_s.append(segment.seconds)
            scores.append([getattr(segment, scale) for scale in SCALES])
            emotions.append(segment.emotion or "")
            emotion_labels |= dict.fromkeys(segment.probabilities or ())
    score_matrix = np.array(scores, np.float32).reshape(-1, len(SCALES))
    return summarise_rows(np.array(durations_s), score_matrix, np.array(emotions), list(emotion_labels))


def summarise_rows(
    durations_s: NDArray[np.floating],
    scores: Floats,
    emotions: NDArray[np.str_],
    emotion_labels: Sequence[str],
    *,
    excluded_seconds: float = 0.0,
) -> Summary:
    """Aggregate arrays with one row per segment. A missing score is NaN, and a missing emotion is ""."""
    durations_s = durations_s.astype(np.float64)
    valence, arousal, dominance = (_estimate_mean(column, durations_s) for column in scores.T)
    class_durations_s = {label: float(durations_s[emotions == label].sum()) for label in emotion_labels}
    total_s = sum(class_durations_s.values())
    return Summary(
        seconds=float(durations_s.sum()),
        segments=len(durations_s),
        valence=valence,
        arousal=arousal,
        dominance=dominance,
        shares={label: duration_s / total_s for label, duration_s in class_durations_s.items()} if total_s else None,
        excluded_seconds=excluded_seconds,
    )


def get_t_critical_value(degrees_of_freedom: float) -> float:
    """Return the two-sided 95% critical value of Student's t, within 2% for `degrees_of_freedom` >= 2."""
    return 1.96 + 2.3 / degrees_of_freedom + 4.7 / degrees_of_freedom**2


def _estimate_mean(scores: Floats, durations_s: NDArray[np.floating]) -> Mean | None:
    is_present = ~np.isnan(scores)
    if not is_present.any():
        return None
    scores, weights = scores[is_present], durations_s[is_present] / durations_s[is_present].sum()
    mean = float(weights @ scores)
    residuals = scores - mean
    # An emotion lasts for several segments, so the lag-1 autocorrelation reduces the effective sample size.
    autocorrelation = float(residuals[1:] @ residuals[:-1]) / (float(residuals @ residuals) or 1)
    autocorrelation = min(max(autocorrelation, 0), _MAX_AUTOCORRELATION)
    effective_count = max((1 - autocorrelation) / (1 + autocorrelation) / float(weights @ weights), 1)
    degrees_of_freedom = effective_count - 1 + _PRIOR_COUNT
    variance = (effective_count * float(weights @ residuals**2) + _PRIOR_COUNT * _PRIOR_STD**2) / degrees_of_freedom
    margin = get_t_critical_value(degrees_of_freedom) * math.sqrt(variance / effective_count)
    return Mean(mean, max(mean - margin, -1.0), min(mean + margin, 1.0))
