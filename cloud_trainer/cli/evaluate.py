"""`voicekin-cloud evaluate`."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli.manifest_options import manifests_argument, scale_option
from cloud_trainer.cli.options import (
    bundle_option,
    device_option,
    encoder_option,
    everyday_option,
    seed_option,
    show_progress,
    workers_option,
)
from cloud_trainer.corpora import read_manifests
from cloud_trainer.corpora.clips import Scale
from cloud_trainer.evaluation import (
    CONDITIONS,
    CONTROLS,
    Control,
    Plan,
    cross_validate,
    evaluate,
    split_by_corpus,
    split_by_fold,
    split_officially,
    write_up,
)
from cloud_trainer.evaluation.predictions import format_predictions_csv
from cloud_trainer.evaluation.report import Document, print_tables, to_html, to_json
from cloud_trainer.evaluation.speakers import Condition, build_recorded_conditions
from cloud_trainer.evaluation.splits import list_clips
from cloud_trainer.pool import open_pool
from cloud_trainer.training import PRESETS
from edge_sdk.atomic import write_atomically

_TRAINING_PROTOCOLS = ("folds", "corpora", "official")
_PROTOCOLS_BY_OPTION = {
    **dict.fromkeys(("bundle", "compare", "allow_seen", "unlabelled", "sounds"), ("bundle",)),
    **dict.fromkeys(("preset", "encoder", "everyday"), _TRAINING_PROTOCOLS),
    "folds": ("folds",),
}


def _create_selection_option[Strategy](name: str, strategies: Mapping[str, Strategy]) -> Callable[[Any], Any]:
    def select(_context: click.Context, _option: click.Parameter, text: str) -> Mapping[str, Strategy]:
        names = {"all": set(strategies), "none": set()}.get(text, {name.strip() for name in text.split(",")})
        if unknown := names - set(strategies):
            raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(strategies)}")
        return {name: strategy for name, strategy in strategies.items() if name in names}

    text = f"`all`, `none`, or some of these with commas between: {', '.join(strategies)}."
    return click.option(name, metavar="NAMES", default="all", show_default=True, callback=select, help=text)


def _check_html_path(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Reject other suffixes, so that a manifest is not overwritten when the option's value is omitted."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} does not end in .html")
    return _check_parent_directory(path)


def _check_predictions_path(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Only an earlier predictions file may be replaced, so that a manifest is never overwritten."""
    if path and path.exists():
        header = format_predictions_csv([]).rstrip().encode()
        with path.open("rb") as file:
            if (
                not (start := file.read(len(header) + len(BOM_UTF8))).removeprefix(BOM_UTF8).startswith(header)
                and start
            ):
                raise click.BadParameter(f"{path} exists and is not a predictions file")
    return _check_parent_directory(path)


def _check_parent_directory(path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the directory {path.parent} does not exist")
    return path


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the tables.")
html_option = click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_check_html_path,
    help="Also write a page with plots.",
)


def output_report(document: Document, *, as_json: bool, html: Path | None) -> None:
    if as_json:
        click.echo(to_json(document))
    else:
        print_tables(document)
    if html:
        write_atomically(html, to_html(document).encode(errors="replace"))


@click.command("evaluate")
@manifests_argument
@click.option(
    "--protocol",
    type=click.Choice(["bundle", *_TRAINING_PROTOCOLS]),
    default="bundle",
    show_default=True,
    help="Test --bundle, or train a bundle for each speaker fold, each left-out corpus, or the official split.",
)
@bundle_option
@click.option("--compare", metavar="NAME|DIRECTORY", help="A reference bundle to compare with on the same clips.")
@click.option("--allow-seen", is_flag=True, help="Test speakers that --bundle was trained on, with a warning.")
@click.option(
    "--unlabelled",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="MANIFEST",
    help="Everyday speech of other speakers: for the score bias, as impostors, and as a condition.",
)
@click.option(
    "--sounds",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Non-speech recordings, which should get no score. `rooms` and `ambience` in it are also conditions.",
)
@click.option("--preset", type=click.Choice(list(PRESETS)), default="default", show_default=True, help="What to train.")
@encoder_option
@everyday_option
@click.option("--folds", type=click.IntRange(2), default=5, show_default=True, help="For speakers without a `fold`.")
@_create_selection_option("--controls", CONTROLS)
@_create_selection_option("--conditions", CONDITIONS)
@seed_option
@click.option("--seeds", type=click.IntRange(1, 100), default=1, show_default=True, help="Runs to average.")
@json_option
@html_option
@click.option(
    "--predictions",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_check_predictions_path,
    help="Also write a CSV file with the predictions for each test clip.",
)
@scale_option
@device_option
@workers_option
def command(
    manifests: tuple[Path, ...],
    protocol: str,
    bundle: str | None,
    compare: str | None,
    allow_seen: bool,
    unlabelled: tuple[Path, ...],
    sounds: Path | None,
    preset: str,
    encoder: str | None,
    everyday: tuple[Path, ...],
    folds: int,
    controls: Mapping[str, Control],
    conditions: Mapping[str, Condition],
    seed: int,
    seeds: int,
    as_json: bool,
    html: Path | None,
    predictions: Path | None,
    scale: Scale | None,
    device: str,
    workers: int | None,
) -> None:
    """Measure the base and the personal model on labelled corpora.

    Each speaker enrols a mostly neutral subset of part A, and is tested on part B.
    """
    for option, protocols in _PROTOCOLS_BY_OPTION.items():
        is_explicit = click.get_current_context().get_parameter_source(option) is not ParameterSource.DEFAULT
        if is_explicit and protocol not in protocols:
            raise click.UsageError(f"--{option.replace('_', '-')} needs --protocol {' or '.join(protocols)}")
    corpora = read_manifests(manifests, scale=scale, allow_emotion_only=protocol == "bundle")
    unrated = read_manifests(unlabelled or everyday, rated=False)
    if conditions.keys() == CONDITIONS.keys():
        conditions = {**conditions, **build_recorded_conditions(sounds, list_clips(unrated) if unlabelled else [])}
    plan = Plan(controls=controls, conditions=conditions, seeds=range(seed, seed + seeds))
    with show_progress() as on_progress, open_pool(workers=workers) as pool:
        if protocol == "bundle":
            result = evaluate(
                corpora,
                Bundle.load(bundle),
                plan,
                reference=Bundle.load(compare) if compare else None,
                unlabelled=unrated,
                sounds=sounds,
                allow_seen=allow_seen,
                device=device,
                pool=pool,
                on_progress=on_progress,
            )
        else:
            split = {"corpora": split_by_corpus, "official": split_officially}.get(protocol)
            rounds = split(corpora) if split else split_by_fold(corpora, folds=folds)
            recipe = replace(PRESETS[preset], encoder=encoder or PRESETS[preset].encoder)
            result = cross_validate(
                corpora, recipe, rounds, plan, everyday=unrated, device=device, pool=pool, on_progress=on_progress
            )
    if predictions:
        write_atomically(predictions, format_predictions_csv(result.predictions).encode("utf-8-sig", "replace"))
    output_report(write_up(result), as_json=as_json, html=html)
