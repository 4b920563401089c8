"""`voicekin-cloud migrate`."""

from pathlib import Path
from random import Random

import click

from cloud_trainer.bundle import Bundle
from cloud_trainer.cli.manifest_options import manifests_argument
from cloud_trainer.cli.options import bundle_option, print_status, seed_option, show_progress, workers_option
from cloud_trainer.corpora import read_manifests
from cloud_trainer.features import Utterance, extract_features
from cloud_trainer.pool import open_pool
from cloud_trainer.training.encoder_migration import FEATURE_RANK, MIN_CLIPS, fit_migration
from edge_sdk.model import check_writable, load_model_directory
from export.encoder import Encoder


@click.command("migrate", short_help="Let a bundle's users keep the data that they stored under another encoder.")
@manifests_argument
@click.option(
    "--from",
    "source_directories",
    required=True,
    multiple=True,
    type=click.Path(path_type=Path),
    help="The directory of a device model that users have now. Can be repeated.",
)
@bundle_option
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(path_type=Path),
    help="The directory of the extended bundle. It may be the one that --bundle names.",
)
@click.option(
    "--max-clips", type=click.IntRange(MIN_CLIPS), default=2000, show_default=True, help="Clips to sample for the fit."
)
@click.option("--rank", type=click.IntRange(1), default=FEATURE_RANK, show_default=True, help="Of the feature map.")
@seed_option
@workers_option
def command(
    manifests: tuple[Path, ...],
    source_directories: tuple[Path, ...],
    bundle: str | None,
    output_directory: Path,
    max_clips: int,
    rank: int,
    seed: int,
    workers: int | None,
) -> None:
    """Add maps to a bundle that convert other encoders' features and speaker embeddings to its own.

    They are fitted on the clips of the manifests, which need no labels. The bundle keeps its id, so personal heads
    remain valid.
    """
    clips = [clip for corpus in read_manifests(manifests, rated=False) for clip in corpus.clips if clip.split != "test"]
    clips = Random(seed).sample(clips, min(max_clips, len(clips)))
    sources = [load_model_directory(directory, "device model") for directory in source_directories]
    target = Bundle.load(bundle)
    if (target.encoder.id, target.manifest.bundle_id) in {(each.encoder_id, each.bundle_id) for each, _ in sources}:
        raise click.UsageError(f"--from names a model of the target bundle {target.manifest.bundle_id} itself")
    check_writable(output_directory, "bundle")

    def encode_clips(encoder: Encoder) -> list[Utterance]:
        encoder.build_files(on_download=print_status)
        with show_progress() as on_progress, open_pool(workers=workers) as pool:
            return [versions[0] for versions in extract_features(clips, encoder, pool=pool, on_progress=on_progress)]

    target_utterances, speakers = encode_clips(target.encoder), [clip.speaker for clip in clips]
    for manifest, files in sources:
        source_utterances = encode_clips(Encoder.from_manifest(manifest, files))
        target, score_rmse, speaker_cosine = fit_migration(
            target, (manifest, files), source_utterances, target_utterances, speakers, rank=rank
        )
        cosine = "" if speaker_cosine is None else f", speaker embedding cosine {speaker_cosine:.3f}"
        click.echo(f"From encoder {manifest.encoder_id}, on held-out speakers: score RMSE {score_rmse:.3f}{cosine}")
    target.save(output_directory)
    click.echo(f"Wrote bundle {target.manifest.bundle_id} to {output_directory}")
