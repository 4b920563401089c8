"""The paper's studies of personalization."""

import math
from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np

from cloud_trainer.evaluation.report import Column, Document, Table
from cloud_trainer.studies.comparison import INDEPENDENT_LABEL, Comparison
from cloud_trainer.studies.context import StudyContext, StudyOptions
from cloud_trainer.studies.harness import iterate_harnesses
from cloud_trainer.studies.neighbours import find_nearest_speakers
from cloud_trainer.studies.systems import PersonalizedSystem, System, TrainedSystem

_STRATEGIES_AND_SCOPES: Final = (
    ("unique", "global"),
    ("oversampling", "global"),
    ("weighting", "global"),
    ("unique", "individual"),
    ("weighting", "individual"),
)


def build_paper_systems(options: StudyOptions) -> dict[str, PersonalizedSystem]:
    """Return table 2's five systems: five neighbours, 200 s, a ratio of 1:3, and stopping on the development set."""
    paper = PersonalizedSystem(search_method=options.similarity)
    return {
        f"{strategy}, {scope}": paper.with_changes(strategy=strategy, scope=scope)
        for strategy, scope in _STRATEGIES_AND_SCOPES
    }


def run_strategies_study(context: StudyContext) -> Document:
    """Which strategy, scope and stopping rule gain most? (Tables 2 and 5, figure 10)"""
    on_development = build_paper_systems(context.options)
    on_adaptation = {label: system.with_changes(stopping="adaptation") for label, system in on_development.items()}
    rows: dict[str, System] = {
        INDEPENDENT_LABEL: TrainedSystem(context.options.recipe),
        **on_development,
        **{f"{label}, stopped on adaptation": system for label, system in on_adaptation.items()},
        "control: unique, individual, random speakers": on_development["unique, individual"].with_changes(
            search_method="random"
        ),
        "control: weighting, global, 1:1": on_development["weighting, global"].with_changes(ratio=1.0),
    }
    comparison = Comparison(context, "strategies", rows.values())
    note = "Gain is over the same system, stopped on the development set."
    stopping = comparison.build_table(
        "stopping", "Stopping on the adaptation set", on_adaptation, references=on_development, note=note
    )
    return comparison.build_document([comparison.build_table("strategies", "Strategies and scope", rows), stopping])


def run_seconds_study(context: StudyContext) -> Document:
    """How much adaptation data is needed, and at which ratio of weights? (Figures 4, 5 and 7)"""
    options, systems = context.options, build_paper_systems(context.options)
    ratios = options.select_grid([2.0, 4.0, 5.0], [5.0])
    systems |= {f"weighting, global, 1:{r:g}": systems["weighting, global"].with_changes(ratio=r) for r in ratios}
    curves = _vary_setting(
        systems, "seconds", options.select_grid([50.0, 100.0, 150.0, 200.0, 300.0, math.inf], [50.0, 200.0])
    )
    labeled_durations = options.select_grid([50.0, 100.0, 150.0, 200.0], [200.0])
    curves["speaker-dependent"] = {
        labeled_target_s: TrainedSystem(options.recipe, labeled_target_s=labeled_target_s)
        for labeled_target_s in labeled_durations
    }
    return _run_sweep(context, "seconds", "Adaptation data for each test speaker", "s", curves)


def run_neighbours_study(context: StudyContext) -> Document:
    """How many closest speakers are best? (Figure 8)"""
    curves = _vary_setting(build_paper_systems(context.options), "neighbours", [3, 5, 10])
    return _run_sweep(context, "neighbours", "Number of closest speakers", "neighbours", curves)


def run_targets_study(context: StudyContext) -> Document:
    """Does a global model gain from more target speakers? (Figure 6)"""
    systems = _select_systems(context.options, "oversampling, global", "weighting, global")
    max_test_speakers = max(len(split.test) for split in context.rounds)
    sizes = [size for size in context.options.select_grid([5, 10, 25], [5]) if 2 * size <= max_test_speakers]
    return _run_sweep(
        context,
        "targets",
        "Target speakers in a pool",
        "speakers",
        _vary_setting(systems, "targets", [*sizes, math.inf]),
    )


def run_enrolment_study(context: StudyContext) -> Document:
    """How much of a speaker's own speech does the search need? (Figure 9)"""
    systems = _select_systems(context.options, "weighting, global", "unique, individual")
    curves = _vary_setting(
        systems, "enrolment_s", context.options.select_grid([25.0, 50.0, 100.0, 200.0], [25.0, 200.0])
    )
    return _run_sweep(context, "enrolment", "Speech enrolled, at most", "s", curves)


def run_similarity_study(context: StudyContext) -> Document:
    """Does the common space find the same neighbours, and the same gain, as the paper's search?"""
    systems = _select_systems(context.options, "oversampling, global", "unique, individual")
    rows, references = {}, {}
    for label, system in systems.items():
        for search_method in ("paper", "common", "random"):
            rows[f"{label}, {search_method}"] = system.with_changes(search_method=search_method)
            if search_method != "paper":
                references[f"{label}, {search_method}"] = system.with_changes(search_method="paper")
    comparison = Comparison(context, "similarity", rows.values())
    note = "Gain is over the same system with the paper's search."
    others = {label: rows[label] for label in references}
    search_table = comparison.build_table(
        "search", "Against the paper's search", others, references=references, note=note
    )
    table = comparison.build_table("similarity", "Similarity: CCC", {INDEPENDENT_LABEL: comparison.independent, **rows})
    return comparison.build_document([_build_agreement_table(context), table, search_table])


def _build_agreement_table(context: StudyContext) -> Table:
    system = PersonalizedSystem()
    neighbour_count, overlaps = system.settings.neighbours, []
    for harness in iterate_harnesses(context):
        paper, *others = (
            find_nearest_speakers(harness, search_method, count=neighbour_count, enrolment_s=system.enrolment_s)
            for search_method in ("paper", "common", "reseeded")
        )
        for name, expected in paper.nearest_indices.items():
            other_indices, chance = (
                [other.nearest_indices[name] for other in others],
                len(expected) / paper.candidate_count,
            )
            recalls = [len({*expected} & {*indices}) / len(expected) for indices in other_indices]
            overlaps.append([(*recalls, chance), (*(expected[0] in indices for indices in other_indices), chance)])
    columns = [Column("measure"), *(Column(name, ".0%") for name in ("common space", "paper, reseeded", "chance"))]
    labels = f"finds of the paper's {neighbour_count} closest", "finds the paper's closest"
    means = zip(labels, np.mean(overlaps, axis=0).tolist(), strict=True) if overlaps else ()
    return Table("agreement", "Similarity: neighbours", columns, [(label, *row) for label, row in means])


def _select_systems(options: StudyOptions, *labels: str) -> dict[str, PersonalizedSystem]:
    return {label: build_paper_systems(options)[label] for label in labels}


def _vary_setting(
    systems: Mapping[str, PersonalizedSystem], setting: str, values: Sequence[float]
) -> dict[str, dict[float, System]]:
    return {
        label: {value: system.with_changes(**{setting: value}) for value in values} for label, system in systems.items()
    }


def _run_sweep(
    context: StudyContext, name: str, title: str, unit: str, curves: Mapping[str, Mapping[float, System]]
) -> Document:
    rows = {
        f"{label}, {f'{value:g} {unit}' if math.isfinite(value) else 'all'}": system
        for label, curve in curves.items()
        for value, system in curve.items()
    }
    comparison = Comparison(context, name, rows.values())
    table = comparison.build_table(name, title, {INDEPENDENT_LABEL: comparison.independent, **rows})
    return comparison.build_document([table], [comparison.build_figure(name, title, unit, curves)])
