"""`voicekin-cloud train`."""

from dataclasses import replace
from pathlib import Path

import click

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli.manifest_options import manifests_argument, scale_option
from cloud_trainer.cli.options import (
    adamw_option,
    bundle_option,
    device_option,
    encoder_option,
    everyday_option,
    print_status,
    scheduler_option,
    seed_option,
    show_progress,
    workers_option,
)
from cloud_trainer.corpora import read_manifests
from cloud_trainer.corpora.clips import Scale
from cloud_trainer.features import load_dataset
from cloud_trainer.pool import open_pool
from cloud_trainer.training import PRESETS, compute_held_out_ccc, train_bundle
from edge_sdk.model import check_writable
from edge_sdk.types import SCALES
from export.encoder import Encoder


@click.command("train")
@manifests_argument
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The directory of the new bundle.")
@click.option("--preset", type=click.Choice(list(PRESETS)), default="default", show_default=True)
@everyday_option
@encoder_option
@click.option("--epochs", type=click.IntRange(1), help="The maximum epoch count.  [default: the preset's]")
@click.option(
    "--versions",
    type=click.IntRange(1),
    help="Copies of each clip: the original, then augmented ones.  [default: the preset's]",
)
@adamw_option
@click.option("--keep-space", is_flag=True, help="Keep the space of --bundle, so that stored profiles stay valid.")
@bundle_option
@scale_option
@seed_option
@device_option
@workers_option
@scheduler_option
def command(
    manifests: tuple[Path, ...],
    out: Path,
    preset: str,
    everyday: tuple[Path, ...],
    encoder: str | None,
    epochs: int | None,
    versions: int | None,
    adamw: bool,
    keep_space: bool,
    bundle: str | None,
    scale: Scale | None,
    seed: int,
    device: str,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Train a bundle on labelled corpora.

    With --everyday, that speech scores 0 on average. Without it, new speakers tend to score below 0 in valence.
    """
    if bundle and not keep_space:
        raise click.UsageError("--bundle names the space to keep, so it needs --keep-space")
    corpora, unrated = read_manifests(manifests, scale=scale), read_manifests(everyday, rated=False)
    check_writable(out, "bundle")
    recipe, space = PRESETS[preset].with_adamw() if adamw else PRESETS[preset], None
    recipe = replace(recipe, epochs=epochs or recipe.epochs, versions=versions or recipe.versions)
    front_end = Encoder.load(encoder or recipe.encoder)
    if keep_space:
        source_bundle = Bundle.load(bundle)
        if encoder and front_end != source_bundle.encoder:
            raise click.UsageError(
                f"the space to keep belongs to the encoder {source_bundle.encoder.name}, not {encoder}"
            )
        front_end, space = source_bundle.encoder, source_bundle.space

    front_end.build_files(on_download=print_status)
    with show_progress() as on_progress:
        with open_pool(workers=workers, scheduler=scheduler) as pool:
            dataset = load_dataset(corpora, front_end, versions=recipe.versions, pool=pool, on_progress=on_progress)
            unlabelled = load_dataset(unrated, front_end, pool=pool, on_progress=on_progress) if unrated else None
        trained = train_bundle(
            dataset, recipe, everyday=unlabelled, space=space, seed=seed, device=device, on_progress=on_progress
        )
    trained.save(out)
    no_speech_count = sum(not utterance.has_speech for utterance in dataset.originals)
    click.echo(
        f"Wrote bundle {trained.manifest.bundle_id} to {out}: {len(trained.bank.speakers)} speakers in the bank, "
        f"{len(dataset.clips)} clips read, of which {no_speech_count} had no speech"
    )
    if speakers := len(trained.bank.development):
        results = zip(SCALES, compute_held_out_ccc(trained), strict=True)
        click.echo(
            f"CCC of the base head on the {speakers} held-out speaker{'s' * (speakers > 1)}: "
            f"{', '.join(f'{scale} {ccc:.2f}' for scale, ccc in results if scale in trained.manifest.scales)}. "
            "They were used for early stopping and calibration, so expect less on new users: "
            "`voicekin-cloud evaluate` measures that."
        )
