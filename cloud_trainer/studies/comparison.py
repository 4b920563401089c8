"""Runs systems over every trial, and compares each with a reference system."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

import numpy as np
from scipy.stats import ttest_rel
from threadpoolctl import threadpool_limits

from cloud_trainer.evaluation import Accuracy, Outcome, summarise
from cloud_trainer.evaluation.report import Column, Document, Figure, Plot, Rows, Series, Table
from cloud_trainer.metrics import Float64Array
from cloud_trainer.studies.context import StudyContext
from cloud_trainer.studies.harness import iterate_harnesses
from cloud_trainer.studies.systems import PersonalizedSystem, System, TrainedSystem, TrialResult, evaluate_system
from edge_sdk.model import MIN_SEGMENTS
from edge_sdk.types import SCALES

INDEPENDENT_LABEL: Final = "speaker-independent"

_METHOD_NOTE: Final = (
    "CCC is pooled over a corpus's clips in part B, then averaged over corpora and trials. Gains are relative, over "
    "the speaker-independent network unless a table names another, with 95% bootstrap intervals over speakers. "
    "p is from a one-tailed paired t-test over trials that the system is better."
)


class Comparison:
    """The results of `systems` and the speaker-independent baseline, less those that `options.weighting` disables."""

    def __init__(self, context: StudyContext, name: str, systems: Iterable[System]) -> None:
        self._context, self.independent = context, TrainedSystem(context.options.recipe)
        selected_systems = dict.fromkeys(
            system for system in (self.independent, *systems) if _is_enabled(system, context)
        )
        self._results: dict[System, list[TrialResult]] = {system: [] for system in selected_systems}
        self._trials = []
        step_count = len(selected_systems) * len(context.rounds) * context.options.trials
        trials = iterate_harnesses(context)
        with threadpool_limits(context.pool and context.pool.workers):  # the pool is idle, so torch uses its cores
            for trial_index, harness in enumerate(trials):
                self._trials.append((harness.seed, harness.speakers))
                for index, (system, results) in enumerate(self._results.items()):
                    results.append(evaluate_system(system, harness))
                    context.on_progress(name, trial_index * len(selected_systems) + index + 1, step_count)

    def __contains__(self, system: System) -> bool:
        return system in self._results

    def get_development_ccc(self, system: System) -> Float64Array:
        """Return a system's mean CCC on the development sets."""
        return np.array([result.development for result in self._results[system]]).mean(axis=0)

    def get_accuracy(self, system: System, reference: System | None = None) -> Accuracy:
        return summarise(self._get_outcomes(system, reference))

    def build_table(
        self,
        name: str,
        title: str,
        rows: Mapping[str, System],
        *,
        references: Mapping[str, System] | None = None,
        note: str = "",
    ) -> Table:
        """Return one row per system. Gains are relative to `references[label]`, or to the independent network."""
        table_rows: Rows = []
        for label, system in rows.items():
            if system in self:
                outcomes = self._get_outcomes(system, (references or {}).get(label))
                accuracy = summarise(outcomes)
                table_rows.append(
                    (label, *(ccc.value for ccc in accuracy.ccc), *accuracy.relative_gain, *compute_p_values(outcomes))
                )
        columns = [
            Column("system"),
            *build_scale_columns("", ".3f"),
            *build_scale_columns(" gain", "+.1%"),
            *build_scale_columns(" p", ".3f"),
        ]
        column_count = len(columns) - len(SCALES) * (self._context.options.trials == 1)  # one trial allows no t-test
        return Table(name, title, columns[:column_count], [row[:column_count] for row in table_rows], note=note)

    def build_figure(self, name: str, title: str, x_label: str, curves: Mapping[str, Mapping[float, System]]) -> Figure:
        gains = {
            label: {
                x: self.get_accuracy(system).gain for x, system in curve.items() if system in self and np.isfinite(x)
            }
            for label, curve in curves.items()
        }
        plots = []
        for index, scale in enumerate(SCALES):
            series = [
                Series(label, list(curve), [gain[index] for gain in curve.values()])
                for label, curve in gains.items()
                if curve
            ]
            plots.append(Plot(scale, x_label, "gain in CCC", series, guide_slope=0))
        return Figure(name, title, [plot for plot in plots if plot.series])

    def build_document(self, tables: Sequence[Table], figures: Sequence[Figure] = ()) -> Document:
        context, recipe = self._context, self._context.options.recipe
        mean_enrolment_s = np.mean(
            [sum(utterance.speech_s for _, utterance in speaker.enrolment) for speaker in context.speakers]
        )
        input_description = f"{recipe.dimensions} components of the" if recipe.reads == "coordinates" else "all"
        notes = (
            f"Corpora: {', '.join(corpus.name for corpus in context.corpora)}. "
            f"Rounds: {', '.join(split.name for split in context.rounds)}. Trials: {context.options.trials}. "
            f"Test speakers: {len(context.speakers)}, with a mean of {mean_enrolment_s:.0f} s of speech in part A.",
            f"Networks: {len(recipe.units)} x {recipe.units[0]} on {input_description} {recipe.encoder} features, "
            f"{recipe.optimizer}, at most {recipe.epochs} epochs. Similarity: {context.options.similarity}.",
            _METHOD_NOTE,
        )
        warning = f"Some enrolments had under {MIN_SEGMENTS} segments, so those speakers were not personalized."
        has_rejections = any(result.refused.any() for results in self._results.values() for result in results)
        return Document(
            "voicekin study",
            [table for table in tables if table.rows],
            [figure for figure in figures if figure.plots],
            notes=notes,
            warnings=[warning] if has_rejections else [],
        )

    def _get_outcomes(self, system: System, reference: System | None) -> list[Outcome]:
        outcomes = []
        pairs = zip(self._trials, self._results[system], self._results[reference or self.independent], strict=True)
        for (seed, speakers), result, base in pairs:
            ends = np.cumsum([len(speaker.test) for speaker in speakers])[:-1]
            parts = zip(speakers, np.split(result.scores, ends), np.split(base.scores, ends), strict=True)
            outcomes += [
                Outcome(speaker, seed, scores, base_scores, 0.0, rejected=False)
                for speaker, scores, base_scores in parts
            ]
        return outcomes


def compute_p_values(outcomes: Sequence[Outcome]) -> list[float]:
    """Return each scale's p-value in the one-tailed t-test of section 6.5, or NaN with one trial or equal scores."""
    seeds = sorted({outcome.seed for outcome in outcomes})
    accuracies = [summarise([outcome for outcome in outcomes if outcome.seed == seed]) for seed in seeds]
    system_ccc, base_ccc = np.array([(accuracy.ccc, accuracy.base_ccc) for accuracy in accuracies])[..., 0].swapaxes(
        0, 1
    )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return list(ttest_rel(system_ccc, base_ccc, alternative="greater").pvalue.tolist())


def build_scale_columns(suffix: str, format: str) -> list[Column]:
    return [Column(scale + suffix, format) for scale in SCALES]


def _is_enabled(system: System, context: StudyContext) -> bool:
    weighting_scope = (
        isinstance(system, PersonalizedSystem) and system.settings.strategy == "weighting" and system.settings.scope
    )
    return not weighting_scope or context.options.weighting in ("all", weighting_scope)
