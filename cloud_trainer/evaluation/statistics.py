"""Accuracy metrics with bootstrap intervals. Speakers are resampled, since one speaker's clips are correlated."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from cloud_trainer.evaluation.harness import Outcome
from cloud_trainer.metrics import Float64Array, compute_ccc_and_pearson
from edge_sdk.types import SCALES

_BOOTSTRAP_SAMPLES: Final = 1000
_PERCENTILES: Final = (2.5, 97.5)
_MIN_LABEL_VARIANCE: Final = 1e-9


class Estimate(NamedTuple):
    """A value and its 95% interval. NaN means that the data do not define it."""

    value: float
    low: float
    high: float


type PerScale = tuple[Estimate, ...]


@dataclass(frozen=True)
class Accuracy:
    """A system's agreement with the labels. `base_` fields are the base model's on the same clips: gains are paired."""

    speakers: int
    rejected: int
    enrolled_s: float
    ccc: PerScale
    """Pooled over a corpus's clips, as is `r`."""
    base_ccc: PerScale
    r: PerScale
    base_r: PerScale
    speaker_ccc: PerScale
    """The mean of the per-speaker values, as is `speaker_r`."""
    base_speaker_ccc: PerScale
    speaker_r: PerScale
    base_speaker_r: PerScale
    worse: PerScale
    """The fraction of speakers whose CCC is below the base model's."""
    gain: PerScale
    """`ccc - base_ccc`."""
    relative_gain: PerScale
    r_gain: PerScale
    """`r - base_r`."""


def summarise(outcomes: Sequence[Outcome]) -> Accuracy:
    """Return the accuracy of one system's `outcomes`.

    Each metric is computed for each corpus and seed, then averaged. Corpora have equal weight, whatever their size.
    """
    corpora = group_by(outcomes, lambda outcome: outcome.speaker.corpus)
    speaker_count = len({outcome.speaker.name for outcome in outcomes})
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a scale without labels is NaN
        per_corpus = [_bootstrap_metrics(corpus, group) for corpus, group in corpora.items()]
        samples = {name: np.nanmean([each[name] for each in per_corpus], axis=0) for name in per_corpus[0]}
        samples["gain"], samples["r_gain"] = samples["ccc"] - samples["base_ccc"], samples["r"] - samples["base_r"]
        samples["relative_gain"] = samples["gain"] / np.where(samples["base_ccc"] > 0, samples["base_ccc"], np.nan)
        has_interval = speaker_count > len(corpora)
        estimates = {name: _to_estimates(values, has_interval=has_interval) for name, values in samples.items()}
    rejected = len({outcome.speaker.name for outcome in outcomes if outcome.rejected})
    return Accuracy(speaker_count, rejected, float(np.mean([outcome.enrolled_s for outcome in outcomes])), **estimates)


def group_by[Item](items: Iterable[Item], key: Callable[[Item], str | None]) -> dict[str, list[Item]]:
    """Group `items` in the order of their keys, omitting those whose key is None."""
    groups = defaultdict(list)
    for item in items:
        if (name := key(item)) is not None:
            groups[name].append(item)
    return dict(sorted(groups.items()))


def compute_mean(values: Iterable[float | None]) -> float:
    """Return the mean of the `values` that are neither None nor NaN, or NaN if there are none."""
    defined = [value for value in values if value is not None and not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan


def compute_speaker_ccc(outcomes: Sequence[Outcome]) -> Float64Array:
    """Return one speaker's CCC, averaged over seeds: a row for the system, and one for the base model."""
    return np.asarray(np.mean([_compute_speaker_metrics(outcome.moments)[0] for outcome in outcomes], axis=0))


def _compute_speaker_metrics(moments: Float64Array) -> Float64Array:
    """Return CCC and r along a leading axis. They are NaN for constant labels, where any scores would get 0."""
    count, _, total, _, squares, _ = moments
    labels_vary = squares * count - total**2 > _MIN_LABEL_VARIANCE * count**2
    return np.where(labels_vary, compute_ccc_and_pearson(moments), np.nan)


def _bootstrap_metrics(corpus: str, outcomes: Sequence[Outcome]) -> dict[str, Float64Array]:
    """Return each metric on the actual speakers and then on each bootstrap sample: (1 + samples, scales)."""
    speakers = group_by(outcomes, lambda outcome: outcome.speaker.name)
    seeds = sorted({outcome.seed for outcome in outcomes})
    moments = np.zeros((6, len(seeds), 2, len(speakers), len(SCALES)))
    for index, group in enumerate(speakers.values()):
        for outcome in group:
            moments[:, seeds.index(outcome.seed), :, index] = outcome.moments

    rng = np.random.default_rng(list(corpus.encode()))  # all systems share the bootstrap samples
    resampled = rng.multinomial(len(speakers), np.full(len(speakers), 1 / len(speakers)), _BOOTSTRAP_SAMPLES)
    counts = np.vstack([np.ones(len(speakers)), resampled])

    def average_speakers(values: Float64Array) -> Float64Array:
        return counts @ np.nan_to_num(values) / (counts @ ~np.isnan(values))  # type: ignore[no-any-return]

    ccc, r = compute_ccc_and_pearson(counts @ moments)
    speaker_ccc, speaker_r = _compute_speaker_metrics(moments)
    paired = {
        "ccc": ccc,
        "r": r,
        "speaker_ccc": average_speakers(speaker_ccc),
        "speaker_r": average_speakers(speaker_r),
    }
    by_seed = {"worse": average_speakers(np.heaviside(speaker_ccc[:, 1] - speaker_ccc[:, 0], 0))}
    for name, values in paired.items():
        by_seed |= {name: values[:, 0], f"base_{name}": values[:, 1]}
    return {name: np.nanmean(values, axis=0) for name, values in by_seed.items()}


def _to_estimates(samples: Float64Array, *, has_interval: bool) -> PerScale:
    percentile = np.nanpercentile if np.isnan(samples).any() else np.percentile
    bounds = percentile(samples[1:], _PERCENTILES, axis=0) if has_interval else np.full((2, len(SCALES)), np.nan)
    return tuple(Estimate(*column) for column in np.vstack([samples[0], bounds]).T.tolist())
