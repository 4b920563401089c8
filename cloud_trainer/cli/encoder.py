"""`voicekin-cloud encoder`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import click

from cloud_trainer.cli.manifest_options import manifests_argument, scale_option
from cloud_trainer.cli.options import (
    device_option,
    everyday_option,
    print_status,
    seed_option,
    show_progress,
    whisper_option,
    workers_option,
)
from cloud_trainer.corpora import read_manifests
from cloud_trainer.corpora.clips import Scale
from cloud_trainer.encoder import Schedule, train_encoder
from cloud_trainer.encoder.recipe import GPU_SCHEDULE, load_weights
from cloud_trainer.encoder.teacher import WHISPER
from cloud_trainer.pool import open_pool
from edge_sdk.cache import get_cache_directory
from edge_sdk.model import check_writable

_STEPS: Final = click.IntRange(1)


@click.command("encoder")
@manifests_argument
@everyday_option
@click.option(
    "--development",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="MANIFEST",
    help="A labelled corpus on which accuracy is printed during training. Can be repeated.",
)
@click.option(
    "--sounds",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory that contains `events`, `ambience` and `rooms`.",
)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The output directory.")
@click.option(
    "--work",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for the teacher's targets and the checkpoints.  [default: in the cache]",
)
@click.option("--student", type=click.Choice(["compact", "whisper"]), help="The network to train.  [default: whisper]")
@click.option("--detector-steps", type=click.IntRange(0), help="Of the VAD. 0 keeps the packaged one.")
@click.option("--tuning-steps", type=_STEPS, help="Of each head of the teacher.")
@click.option("--labelling-cycles", type=_STEPS, help="Of twelve batches each.")
@click.option("--distilling-steps", type=_STEPS, help="Of the student.")
@click.option("--gate-steps", type=_STEPS, help="Of the speech classifier.")
@click.option("--seconds-per-step", type=click.IntRange(10, 4000), help="The speech in one batch of distillation.")
@whisper_option
@scale_option
@seed_option
@device_option
@workers_option
def command(
    manifests: tuple[Path, ...],
    everyday: tuple[Path, ...],
    development: tuple[Path, ...],
    sounds: Path,
    out: Path,
    work: Path | None,
    whisper: Path | None,
    scale: Scale | None,
    seed: int,
    device: str,
    workers: int | None,
    **overrides: Any,
) -> None:
    """Fine-tune a teacher from w2v-BERT and Whisper on labelled corpora, and distil a small encoder from it.

    The default lengths depend on --device. After an interruption, the same command resumes from its last checkpoint.
    """
    rated, unrated = read_manifests(manifests, scale=scale), read_manifests(everyday, rated=False)
    development_corpora = read_manifests(development, scale=scale)
    check_writable(out, "encoder")
    overrides = {name: value for name, value in overrides.items() if value is not None}
    schedule = replace(GPU_SCHEDULE if device == "cuda" else Schedule(), **overrides)
    with show_progress() as report_progress, open_pool(workers=workers) as pool:
        encoder = train_encoder(
            rated,
            unrated,
            sounds,
            work_directory=work or get_cache_directory("encoder"),
            pool=pool,
            schedule=schedule,
            development=development_corpora,
            load_weights=lambda name: load_weights(name, whisper if name == WHISPER else None, print_status),
            seed=seed,
            device=device,
            report_progress=report_progress,
            report_accuracy=print_status,
        )
    encoder.save(out)
    click.echo(
        f"Wrote encoder {encoder.id} to {out}. Train a bundle on it with `voicekin-cloud train --encoder {out}`."
    )
