"""Assembles an evaluation's report, and builds its tables of CCC and Pearson's r."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from cloud_trainer.corpora.emotions import get_emotion_label
from cloud_trainer.evaluation.controls import CONTROLS
from cloud_trainer.evaluation.evaluator import BASE, CLEAN, PERSONAL, Evaluation
from cloud_trainer.evaluation.figures import plot_enrolment_duration, plot_profiles, plot_speaker_gains
from cloud_trainer.evaluation.harness import Outcome
from cloud_trainer.evaluation.prediction_tables import build_prediction_tables
from cloud_trainer.evaluation.report import Column, Document, Rows, Table
from cloud_trainer.evaluation.score_bias import (
    build_mean_score_table,
    build_sounds_table,
    build_summary,
    build_unlabelled_table,
)
from cloud_trainer.evaluation.statistics import Accuracy, PerScale, compute_speaker_ccc, group_by, summarise
from edge_sdk.model import MIN_SEGMENTS
from edge_sdk.types import SCALES

MEAN: Final = "mean of corpora"

_METHOD: Final = (
    "An everyday enrolment is the neutral clips of part A, and one other clip for each four. "
    "CCC and r are pooled over a corpus's test clips, then averaged over corpora and seeds. "
    "Brackets hold 95% bootstrap intervals over speakers."
)
_METRICS: Final = {
    "base CCC": "base_ccc",
    "personal CCC": "ccc",
    "gain": "gain",
    "gain / base CCC": "relative_gain",
    "base r": "base_r",
    "personal r": "r",
    "gain in r": "r_gain",
    "base CCC per speaker": "base_speaker_ccc",
    "personal CCC per speaker": "speaker_ccc",
    "base r per speaker": "base_speaker_r",
    "personal r per speaker": "speaker_r",
    "share of users made worse": "worse",
}
"""The label of each row of the summary table, with its field of `Accuracy`."""


def write_up(evaluation: Evaluation) -> Document:
    """Return the report of an evaluation, which `print_tables`, `to_json` and `to_html` render."""
    systems = {name: _summarise_by_corpus(outcomes) for name, outcomes in evaluation.systems.items()}
    conditions = {name: _summarise_by_corpus(outcomes) for name, outcomes in evaluation.conditions.items()}
    personal, overall = evaluation.systems[PERSONAL], systems[PERSONAL][MEAN]
    corpora = {name: accuracy for name, accuracy in systems[PERSONAL].items() if name != MEAN}
    sexes = {sex: summarise(group) for sex, group in group_by(personal, lambda each: each.speaker.sex).items()}
    results = {(CLEAN, name): each for name, each in systems.items()}
    results |= {(name, PERSONAL): each for name, each in conditions.items()}
    has_ratings = not np.isnan(_get_values(overall.ccc)).all()

    def select_if_rated(*tables: Table) -> Sequence[Table]:
        return tables if has_ratings else ()

    tables = [
        *select_if_rated(
            _build_summary_table(overall),
            _build_comparison_table(evaluation),
            _build_group_table("corpora", "corpus", corpora),
        ),
        build_mean_score_table(personal),
        build_unlabelled_table(evaluation.unlabelled),
        build_sounds_table(evaluation.sounds),
        *build_prediction_tables(evaluation.predictions),
        *_build_reference_recall_tables(evaluation.reference),
        *select_if_rated(
            _build_group_table("sexes", "sex", sexes),
            _build_system_table({name: each[MEAN] for name, each in systems.items()}),
            _build_condition_table({name: each[MEAN] for name, each in conditions.items() if len(conditions) > 1}),
        ),
        _build_missing_speech_table(evaluation.conditions),
        *select_if_rated(_build_speaker_table(personal), _build_results_table(results)),
    ]
    figures = (
        plot_speaker_gains(personal),
        plot_enrolment_duration(systems, list(corpora)),
        plot_profiles(evaluation.profiles),
    )
    reference_notes = [f"Reference: {evaluation.reference.notes[0]}"] if evaluation.reference else []
    return Document(
        "voicekin evaluation",
        [table for table in tables if table.rows],
        [figure for figure in figures if figure.plots],
        opening=build_summary(evaluation, overall),
        notes=(*evaluation.notes, *reference_notes, _METHOD, *_describe_short_enrolments(systems)),
        warnings=evaluation.warnings,
    )


def _summarise_by_corpus(outcomes: Sequence[Outcome]) -> dict[str, Accuracy]:
    """Return the accuracy on each corpus, and under `MEAN` on all."""
    corpora = group_by(outcomes, lambda outcome: outcome.speaker.corpus)
    return {name: summarise(group) for name, group in {**corpora, MEAN: outcomes}.items()}


def _describe_short_enrolments(systems: Mapping[str, Mapping[str, Accuracy]]) -> Iterator[str]:
    """Yield a note for each control that mostly fell back to the base model, whose gain of 0 would look safe."""
    for name, corpora in systems.items():
        for corpus, accuracy in corpora.items():
            if corpus != MEAN and accuracy.rejected > accuracy.speakers / 2:
                hint = f" See {name}-both-parts." if f"{name}-both-parts" in CONTROLS else ""
                yield (
                    f"{name} is uninformative on {corpus}: {accuracy.rejected} of {accuracy.speakers} enrolments "
                    f"had under {MIN_SEGMENTS} segments and were rejected.{hint}"
                )


def _make_scale_columns(suffix: str = "", format_spec: str = ".3f") -> list[Column]:
    return [Column(scale + suffix, format_spec) for scale in SCALES]


def _get_values(estimates: PerScale) -> list[float]:
    return [estimate.value for estimate in estimates]


def _iter_base_and_personal(groups: Mapping[str, Accuracy]) -> Iterator[tuple[str, str, Accuracy, PerScale, PerScale]]:
    for label, accuracy in groups.items():
        yield label, BASE, accuracy, accuracy.base_ccc, accuracy.base_r
        yield label, PERSONAL, accuracy, accuracy.ccc, accuracy.r


def _build_summary_table(accuracy: Accuracy) -> Table:
    rows: Rows = [(label, *getattr(accuracy, name)) for label, name in _METRICS.items()]
    return Table("summary", "Base and personal model", [Column("measure"), *_make_scale_columns()], rows)


def _build_comparison_table(evaluation: Evaluation) -> Table:
    """The reference's scores replace the base model's, so that `summarise` pairs the two bundles."""
    rows: Rows = []
    for system, reference in (evaluation.reference.systems if evaluation.reference else {}).items():
        pairs = zip(evaluation.systems[system], reference, strict=True)
        for corpus, each in _summarise_by_corpus([replace(a, base_scores=b.scores) for a, b in pairs]).items():
            for metric, values in (
                ("CCC", (each.ccc, each.base_ccc, each.gain)),
                ("r", (each.r, each.base_r, each.r_gain)),
            ):
                for scale, actual, baseline, difference in zip(SCALES, *values, strict=True):
                    rows.append((system, corpus, metric, scale, actual.value, baseline.value, difference))
    columns = [Column(name) for name in ("system", "corpus", "measure", "scale")]
    columns += Column("bundle", ".3f"), Column("reference", ".3f"), Column("difference", "+.3f")
    note = "Both bundles score the same clips, and the interval of the difference is paired."
    return Table("comparison", "Comparison with the reference bundle", columns, rows, note=note)


def _build_reference_recall_tables(reference: Evaluation | None) -> list[Table]:
    recall_tables = build_prediction_tables(reference.predictions)[:1] if reference else []
    return [
        replace(each, name="reference_words", title="Emotion recall of the reference bundle") for each in recall_tables
    ]


def _build_group_table(name: str, heading: str, groups: Mapping[str, Accuracy]) -> Table:
    rows: Rows = [
        (label, system, *ccc, *_get_values(r), accuracy.speakers)
        for label, system, accuracy, ccc, r in _iter_base_and_personal(groups)
    ]
    columns = Column(heading), Column("system"), *_make_scale_columns(), *_make_scale_columns(" r")
    return Table(name, f"By {heading}: CCC and r", [*columns, Column("speakers", "d")], rows)


def _build_system_table(systems: Mapping[str, Accuracy]) -> Table:
    rows: Rows = [
        (name, *each.ccc, *_get_values((*each.gain, *each.r, *each.r_gain)), each.speakers, each.rejected)
        for name, each in systems.items()
    ]
    columns = [Column("system"), *_make_scale_columns(), *_make_scale_columns(" gain", "+.3f")]
    columns += *_make_scale_columns(" r"), *_make_scale_columns(" r gain", "+.3f")
    columns += Column("speakers", "d"), Column("rejected", "d", "refused")
    note = "Gain is over the base model on the same clips. A rejected enrolment gets the base model's scores."
    return Table("systems", "Controls: CCC and r", columns, rows, note=note)


def _build_condition_table(conditions: Mapping[str, Accuracy]) -> Table:
    rows: Rows = []
    clean: dict[str, list[float]] = {}
    for name, system, accuracy, ccc, r in _iter_base_and_personal(conditions):
        pairs = zip(_get_values(ccc), clean.setdefault(system, _get_values(ccc)), strict=True)
        ratios = [value / clean_value if clean_value > 0 else np.nan for value, clean_value in pairs]
        rows.append((name, system, *ccc, *ratios, *_get_values(r), accuracy.rejected if system == PERSONAL else 0))
    columns = [Column("condition"), Column("system"), *_make_scale_columns(), *_make_scale_columns(" kept", ".0%")]
    columns += *_make_scale_columns(" r"), Column("rejected", "d", "refused")
    note = "Kept is the ratio to the same system's CCC on clean audio."
    return Table("conditions", "Conditions: CCC and r", columns, rows, note=note)


def _build_missing_speech_table(conditions: Mapping[str, Sequence[Outcome]]) -> Table:
    """Each clip counts once, whatever the number of seeds."""
    totals: Counter[str] = Counter()
    missing: Counter[tuple[str, str]] = Counter()
    for condition, outcomes in conditions.items():
        for speaker in {outcome.speaker for outcome in outcomes}:
            for clip, utterance in speaker.test:
                for emotion in {"all", get_emotion_label(clip) or clip.emotion or "all"}:
                    totals[emotion] += condition == CLEAN
                    missing[emotion, condition] += not utterance.has_speech
    rows: Rows = [
        (emotion, totals[emotion], *(missing[emotion, condition] / totals[emotion] for condition in conditions))
        for emotion in sorted(totals, key=lambda emotion: (emotion == "all", emotion))
    ]
    columns = Column("emotion"), Column("clips", "d"), *(Column(condition, ".1%") for condition in conditions)
    return Table(
        "no_result",
        "Test clips without detected speech",
        columns,
        rows,
        note="They count as a score of 0, and recall excludes them.",
    )


def _build_speaker_table(outcomes: Sequence[Outcome]) -> Table:
    rows: Rows = []
    for name, group in group_by(outcomes, lambda outcome: outcome.speaker.name).items():
        speaker, (personal, base) = group[0].speaker, compute_speaker_ccc(group).tolist()
        rows.append((name, speaker.corpus, speaker.sex or "", group[0].enrolled_s, len(speaker.test), *base, *personal))
    columns = [Column("speaker"), Column("corpus"), Column("sex"), Column("enrolled s", ".0f"), Column("clips", "d")]
    columns += *_make_scale_columns(" base"), *_make_scale_columns(" personal")
    return Table("speakers", "Each speaker: CCC", columns, rows, detail=True)


def _build_results_table(results: Mapping[tuple[str, str], Mapping[str, Accuracy]]) -> Table:
    metrics = _METRICS.values()
    rows: Rows = [
        (corpus, *key, scale, a.speakers, a.rejected, a.enrolled_s, *(getattr(a, name)[index] for name in metrics))
        for key, corpora in results.items()
        for corpus, a in corpora.items()
        for index, scale in enumerate(SCALES)
    ]
    columns = [Column(name) for name in ("corpus", "condition", "system", "scale")]
    columns += Column("speakers", "d"), Column("rejected", "d", "refused"), Column("enrolled_s", ".0f")
    columns += (Column(name, ".3f") for name in metrics)
    return Table("results", "All metrics, by corpus, condition and system", columns, rows, detail=True)
