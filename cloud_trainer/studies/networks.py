"""The paper's studies of networks that are not personalized."""

from dataclasses import replace
from itertools import product

import numpy as np

from cloud_trainer.evaluation.report import Column, Document, Rows, Table
from cloud_trainer.studies.comparison import INDEPENDENT_LABEL, Comparison, build_scale_columns
from cloud_trainer.studies.context import StudyContext, StudyOptions
from cloud_trainer.studies.personalization import build_paper_systems
from cloud_trainer.studies.systems import GridSearchSystem, LadderSystem, System, TrainedSystem
from cloud_trainer.training import Recipe
from edge_sdk.model import TARGET_SECONDS


def run_network_study(context: StudyContext) -> Document:
    """How well does the speaker-independent network score, alone? (Table 1)"""
    comparison = Comparison(context, "network", [])
    columns = [Column("system"), *build_scale_columns("", ".3f")]
    rows: Rows = [(INDEPENDENT_LABEL, *comparison.get_accuracy(comparison.independent).ccc)]
    return comparison.build_document([Table("network", "The paper's network", columns, rows)])


def run_dropout_study(context: StudyContext) -> Document:
    """Does valence need more dropout than the other scales? (Figure 2)"""
    options = context.options
    rates = options.select_grid([step / 10 for step in range(10)], [0.1, 0.3, 0.5, 0.7, 0.9])
    curves = {
        shape: {rate: TrainedSystem(replace(recipe, dropout=rate)) for rate in rates}
        for shape, recipe in _build_size_recipes(options, depths=(3, 7)).items()
    }
    rows = {f"{shape}, dropout {rate}": system for shape, curve in curves.items() for rate, system in curve.items()}
    comparison = Comparison(context, "dropout", rows.values())

    best_rates: Rows = []
    for shape, curve in curves.items():
        scales = np.transpose([comparison.get_development_ccc(system) for system in curve.values()])
        best_rates.append((shape, *(np.nan if np.isnan(ccc).any() else rates[int(ccc.argmax())] for ccc in scales)))
    development: Rows = [(label, *comparison.get_development_ccc(system).tolist()) for label, system in rows.items()]
    tables = [
        Table(
            "dropout",
            "The best dropout on the development set",
            [Column("network"), *build_scale_columns("", ".1f")],
            best_rates,
        ),
        Table(
            "dropout_development",
            "Dropout: development CCC",
            [Column("system"), *build_scale_columns("", ".3f")],
            development,
        ),
        replace(comparison.build_table("dropout_test", "Dropout: test CCC", rows), detail=True),
    ]
    return comparison.build_document(tables, [comparison.build_figure("dropout", "Dropout", "rate", curves)])


def run_dependence_study(context: StudyContext) -> Document:
    """What does training on the test speakers' own labels gain? (Tables 1 and 4)"""
    rows: dict[str, System] = {}
    references: dict[str, System] = {}
    for shape, recipe in _build_size_recipes(context.options, depths=(len(context.options.recipe.units),)).items():
        rows[f"{shape}, independent"] = independent = TrainedSystem(recipe)
        rows[f"{shape}, dependent"] = TrainedSystem(recipe, labeled_target_s=TARGET_SECONDS)
        references |= {f"{shape}, {kind}": independent for kind in ("independent", "dependent")}
    comparison = Comparison(context, "dependence", rows.values())
    note = "Gain is over the speaker-independent network of the same size."
    return comparison.build_document(
        [comparison.build_table("dependence", "Speaker dependence", rows, references=references, note=note)]
    )


def run_baselines_study(context: StudyContext) -> Document:
    """Does personalization beat the multi-task and the ladder network? (Table 3)"""
    recipe = context.options.recipe
    loss_weight_tenths = context.options.select_grid(
        [(valence, arousal, 10 - valence - arousal) for valence in range(11) for arousal in range(11 - valence)],
        [(6, 2, 2), (2, 6, 2), (2, 2, 6)],
    )
    shared = replace(recipe, tower_per_scale=False)
    rows: dict[str, System] = {
        INDEPENDENT_LABEL: TrainedSystem(recipe),
        "speaker-dependent": TrainedSystem(recipe, labeled_target_s=TARGET_SECONDS),
        "multi-task": GridSearchSystem(
            tuple(
                TrainedSystem(shared, emphasis=tuple(weight / 10 for weight in weights))
                for weights in loss_weight_tenths
            )
        ),
        "ladder": LadderSystem(recipe),
        "weighting, global": build_paper_systems(context.options)["weighting, global"].with_changes(
            stopping="adaptation"
        ),
    }
    comparison = Comparison(context, "baselines", rows.values())
    return comparison.build_document([comparison.build_table("baselines", "Baselines", rows)])


def _build_size_recipes(options: StudyOptions, *, depths: tuple[int, ...]) -> dict[str, Recipe]:
    """Return recipes of half, once and twice the chosen width, which by default are the paper's 256, 512 and 1,024."""
    layers, units = len(options.recipe.units), options.recipe.units[0]
    shapes = options.select_grid(list(product(depths, (units // 2, units, 2 * units))), [(layers, units)])
    return {f"{depth} x {width}": replace(options.recipe, units=(width,) * depth) for depth, width in shapes}
