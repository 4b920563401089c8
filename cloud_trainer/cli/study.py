"""`voicekin-cloud study`."""

from dataclasses import replace
from functools import partial
from inspect import getdoc
from pathlib import Path
from typing import Any, Final, get_args

import click

from cloud_trainer.cli.evaluate import html_option, json_option, output_report
from cloud_trainer.cli.manifest_options import manifests_argument, scale_option
from cloud_trainer.cli.options import adamw_option, device_option, seed_option, show_progress, workers_option
from cloud_trainer.corpora import read_manifests
from cloud_trainer.corpora.clips import Scale
from cloud_trainer.pool import open_pool
from cloud_trainer.studies import PAPER_STUDIES, STUDIES, StudyContext, StudyOptions, run_studies
from cloud_trainer.studies.context import Similarity, Weighting
from cloud_trainer.training import Recipe
from edge_sdk.cache import get_cache_directory

_DEFAULTS: Final = StudyOptions()
_QUESTIONS: Final = {name: (getdoc(study) or "").partition("\n")[0] for name, study in STUDIES.items()}
_QUESTIONS["all"] = "Every study of the personalization paper."

_option = partial(click.option, show_default=True)


def _build_recipe(*, layers: int, units: int, epochs: int, adamw: bool, components: int | None) -> Recipe:
    recipe = replace(_DEFAULTS.recipe, units=(units,) * layers, epochs=epochs)
    recipe = recipe.with_adamw() if adamw else recipe
    return replace(recipe, reads="coordinates", dimensions=components) if components else recipe


@click.command(
    "study",
    epilog="\b\nStudies:\n" + "\n".join(f"  {name:<12}{question}" for name, question in _QUESTIONS.items()),
)
@click.argument("name", metavar="NAME", type=click.Choice(list(_QUESTIONS)))
@manifests_argument
@_option("--trials", type=click.IntRange(1, 100), default=_DEFAULTS.trials, help="Repeats, each with its own seed.")
@_option("--coarse", is_flag=True, help="Use a coarse grid for each setting instead of the paper's.")
@_option(
    "--weighting",
    type=click.Choice(get_args(Weighting.__value__)),
    default=_DEFAULTS.weighting,
    help="The scopes in which to run weighting, which trains a network for each pool or speaker.",
)
@_option("--unseen-corpus", is_flag=True, help="Test on each manifest in turn, and train on the others.")
@_option(
    "--folds",
    type=click.IntRange(2),
    default=_DEFAULTS.folds,
    help="Fold count for speakers with no `split` or `fold`.",
)
@_option("--rounds", type=click.IntRange(1), help="Maximum number of folds or corpora to run.")
@_option("--speakers", type=click.IntRange(2), help="Maximum number of test speakers per round.")
@_option("--layers", type=click.IntRange(1, 16), default=len(_DEFAULTS.recipe.units), help="Hidden layers.")
@_option("--units", type=click.IntRange(2, 4096), default=_DEFAULTS.recipe.units[0], help="Units per hidden layer.")
@_option("--epochs", type=click.IntRange(1, 10_000), default=_DEFAULTS.recipe.epochs, help="Maximum training epochs.")
@adamw_option
@_option("--components", type=click.IntRange(10, 1024), help="Use this many PCA components as network input.")
@_option(
    "--similarity",
    type=click.Choice(get_args(Similarity.__value__)),
    default=_DEFAULTS.similarity,
    help="Find neighbours as the paper writes, or in the common space, as the service does.",
)
@_option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory that caches finished steps.  [default: in the cache]",
)
@seed_option
@json_option
@html_option
@scale_option
@device_option
@workers_option
def command(
    name: str,
    manifests: tuple[Path, ...],
    layers: int,
    units: int,
    epochs: int,
    adamw: bool,
    components: int | None,
    results: Path | None,
    as_json: bool,
    html: Path | None,
    scale: Scale | None,
    device: str,
    workers: int | None,
    **options: Any,
) -> None:
    """Rerun a paper's experiments on labelled corpora.

    The defaults are the paper's, and the options scale a study down. The same command resumes an interrupted run.
    """
    corpora = read_manifests(manifests, scale=scale)
    recipe = _build_recipe(layers=layers, units=units, epochs=epochs, adamw=adamw, components=components)
    with show_progress() as on_progress, open_pool(workers=workers) as pool:
        context = StudyContext(
            corpora,
            StudyOptions(recipe=recipe, **options),
            results or get_cache_directory("studies"),
            device,
            pool,
            on_progress,
        )
        document = run_studies(list(PAPER_STUDIES) if name == "all" else [name], context)
    output_report(document, as_json=as_json, html=html)
