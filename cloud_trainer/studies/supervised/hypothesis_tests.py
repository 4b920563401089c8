"""The paper's four questions (section 4), each with its hypothesis test and the paper's finding."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Final, NamedTuple

import numpy as np
from scipy import stats

from cloud_trainer.evaluation import Estimate
from cloud_trainer.evaluation.report import Column, Document, Figure, Plot, Rows, Series, Table
from cloud_trainer.metrics import Float64Array
from cloud_trainer.studies.supervised.curves import PAPER_TURNS_PER_SPEAKER, Accuracies, AdaptationSize
from cloud_trainer.studies.supervised.svm import ADAPTATION_SCHEMES

_SAMPLING_METHODS: Final = ("few speakers", "all speakers")
_SATURATION_FRACTION: Final = 0.35


class Curves(NamedTuple):
    """All results on one scale."""

    sizes: Sequence[AdaptationSize]
    by_speaker: Accuracies

    @property
    def mean(self) -> Accuracies:
        return Accuracies(*(accuracy.mean(axis=0) for accuracy in self.by_speaker))


def compute_proportion_p_value(lower: float, higher: float, turns: float) -> float:
    """Return the one-tailed p-value that accuracy `higher` exceeds `lower`, each measured on `turns` samples."""
    pooled = (lower + higher) / 2
    standard_error = math.sqrt(2 * pooled * (1 - pooled) / turns)
    return float(stats.norm.sf((higher - lower) / standard_error)) if standard_error else math.nan


def compute_paired_p_value(first: Float64Array, second: Float64Array) -> float:
    """Return the two-tailed p-value of a paired t-test, or NaN if all pairs are equal."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return float(stats.ttest_rel(first.ravel(), second.ravel()).pvalue)


def build_report(curves: Mapping[str, Curves], sources: Sequence[str], target: str, *, draw_count: int) -> Document:
    baselines: Rows = []
    points: Rows = []
    for scale, scale_curves in curves.items():
        mean = scale_curves.mean
        baselines += [
            (scale, f"{name}, unadapted", mean.unadapted[source_index]) for source_index, name in enumerate(sources)
        ]
        baselines += [
            (scale, f"within {target}", float(mean.within_corpus)),
            (scale, "larger class", float(mean.majority_class)),
        ]
        points += [
            (
                scale,
                source,
                scheme,
                size.speakers,
                mean.adaptation_turns[index],
                *mean.adapted[source_index, scheme_index, :, index],
            )
            for (source_index, source), (scheme_index, scheme), (index, size) in product(
                enumerate(sources), enumerate(ADAPTATION_SCHEMES), enumerate(scale_curves.sizes)
            )
        ]
    test_rows: Rows = [
        (result[0], scale, *result[1:])
        for scale, scale_curves in curves.items()
        for result in _test_hypotheses(scale_curves, sources)
    ]
    text_columns = [Column(name) for name in ("question", "scale", "first", "second")]
    number_columns = [Column("first accuracy", ".1%"), Column("second accuracy", ".1%"), Column("p", ".3f")]
    condition_columns = [*map(Column, ("scale", "source", "scheme")), Column("speakers", "d"), Column("turns", ".0f")]
    note = (
        "How much data: the adaptive SVM on few speakers, by a one-tailed proportion test that the second is higher. "
        "The rest: two-tailed t-tests on matched pairs of mean accuracies, over every other condition."
    )
    tables = [
        Table(
            "supervised_baselines",
            "Baselines",
            [*map(Column, ("scale", "system")), Column("accuracy", ".1%")],
            baselines,
        ),
        Table(
            "supervised_answers",
            "The paper's questions",
            [*text_columns, Column("the paper"), *number_columns],
            sorted(test_rows, key=lambda row: str(row[0])),
            note=note,
        ),
        Table(
            "supervised_curves",
            "Accuracy after adaptation",
            [*condition_columns, *(Column(name, ".1%") for name in _SAMPLING_METHODS)],
            points,
            detail=True,
        ),
    ]
    method = (
        f"From {', '.join(sources)} to {target}. Accuracy on low against high, as the mean over test speakers, each "
        f"left out in turn, and over up to {draw_count} adaptation sets. If target speakers have far more turns "
        f"than the paper's {PAPER_TURNS_PER_SPEAKER}, sets are drawn both with that many a speaker and with all."
    )
    plots = [
        _build_figure(curves, sources, scheme_index, scheme) for scheme_index, scheme in enumerate(ADAPTATION_SCHEMES)
    ]
    return Document("voicekin study", tables, plots, notes=[method])


def _test_hypotheses(
    curves: Curves, sources: Sequence[str]
) -> Iterator[tuple[str, str, str, str, float, float, float]]:
    mean, turns = curves.mean, float(curves.by_speaker.turns.sum())
    sizes = mean.adaptation_turns
    two_speaker_index = next(index for index, size in enumerate(curves.sizes) if size.speakers == 2)
    saturation_index = int(np.abs(sizes[:-1] / sizes[-1] - _SATURATION_FRACTION).argmin())
    for source_index, source in enumerate(sources):
        curve = [
            (f"{source}, {size:.0f} turns", accuracy)
            for size, accuracy in zip(sizes, mean.adapted[source_index, 0, 0], strict=True)
        ]
        for (first, lower), (second, higher), paper in (
            (
                (f"{source}, unadapted", mean.unadapted[source_index]),
                curve[two_speaker_index],
                "two speakers gain in 3 cases of 4",
            ),
            (curve[saturation_index], curve[-1], "no gain past 35% of the turns"),
        ):
            yield (
                "a. how much data",
                first,
                second,
                paper,
                lower,
                higher,
                compute_proportion_p_value(lower, higher, turns),
            )

    for question, axis, names in (
        ("b. how many speakers", 2, _SAMPLING_METHODS),
        ("c. which source", 0, sources),
        ("d. which scheme", 1, list(ADAPTATION_SCHEMES)),
    ):
        for (first, one), (second, other) in combinations(
            zip(names, np.moveaxis(mean.adapted, axis, 0), strict=True), 2
        ):
            yield question, first, second, "no difference", one.mean(), other.mean(), compute_paired_p_value(one, other)


def _build_figure(curves: Mapping[str, Curves], sources: Sequence[str], scheme_index: int, scheme: str) -> Figure:
    """Return the equivalent of the paper's figures 1 and 2."""
    plots = []
    for (sampling_index, sampling_method), (scale, scale_curves) in product(
        enumerate(_SAMPLING_METHODS), curves.items()
    ):
        mean = scale_curves.mean
        order = mean.adaptation_turns.argsort()
        x = np.log2(mean.adaptation_turns[order]).tolist()
        lines = {
            name: scale_curves.by_speaker.adapted[:, source_index, scheme_index, sampling_index, order]
            for source_index, name in enumerate(sources)
        }
        series = [Series(name, x, list(map(_estimate_mean, line.T))) for name, line in lines.items()]
        baselines = {
            f"{name}, unadapted": mean.unadapted[source_index] for source_index, name in enumerate(sources)
        } | {"within": mean.within_corpus}
        series += [Series(name, [x[0], x[-1]], [Estimate(*[float(y)] * 3)] * 2) for name, y in baselines.items()]
        plots.append(Plot(f"{scale}, {sampling_method}", "log2 of the adaptation turns", "accuracy", series))
    return Figure(
        f"supervised_{scheme}", f"The {scheme} SVM", plots, note="Bands are 95% intervals over test speakers."
    )


def _estimate_mean(accuracies: Float64Array) -> Estimate:
    mean, margin = accuracies.mean(), stats.t.ppf(0.975, len(accuracies) - 1) * stats.sem(accuracies)
    return Estimate(float(mean), float(mean - margin), float(mean + margin))
