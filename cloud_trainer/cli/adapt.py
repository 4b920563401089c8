"""`voicekin-cloud adapt`."""

from pathlib import Path

import click

from cloud_trainer.bundle import Bundle, resolve_bundle_directory
from cloud_trainer.cli.evaluate import json_option, output_report
from cloud_trainer.cli.manifest_options import manifests_argument, scale_option
from cloud_trainer.cli.options import bundle_option, print_status, seed_option, show_progress, workers_option
from cloud_trainer.corpora import read_manifests
from cloud_trainer.corpora.clips import Scale
from cloud_trainer.corpora.validation import format_list
from cloud_trainer.evaluation.report import Column, Document, Rows, Table
from cloud_trainer.features import load_dataset
from cloud_trainer.pool import open_pool
from cloud_trainer.training.adaptation import AdaptationResult, adapt_bundle, check_corpora
from edge_sdk.model import check_writable


@click.command("adapt")
@manifests_argument
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The directory of the adapted bundle.")
@bundle_option
@scale_option
@seed_option
@json_option
@workers_option
def command(
    manifests: tuple[Path, ...],
    out: Path,
    bundle: str | None,
    scale: Scale | None,
    seed: int,
    as_json: bool,
    workers: int | None,
) -> None:
    """Adapt a bundle to a few labelled minutes of your own speech.

    A scale that does not improve under cross-validation keeps the original head.
    """
    corpora, original = read_manifests(manifests, scale=scale), Bundle.load(bundle)
    check_corpora(corpora)
    check_writable(out, "bundle")
    if out.resolve() == resolve_bundle_directory(bundle).resolve():
        raise click.UsageError("--out would overwrite the bundle that is being adapted: name another directory")
    original.encoder.build_files(on_download=print_status)
    with show_progress() as on_progress, open_pool(workers=workers) as pool:
        dataset = load_dataset(corpora, original.encoder, pool=pool, on_progress=on_progress)
        adapted = adapt_bundle(original, dataset, seed=seed, on_progress=on_progress)
    adapted.bundle.save(out)
    output_report(_build_report(original, adapted, out, clips_read=len(dataset.clips)), as_json=as_json, html=None)


def _build_report(original: Bundle, adapted: AdaptationResult, out: Path, *, clips_read: int) -> Document:
    rows: Rows = [
        (
            head,
            each.scale,
            f"kept: {each.rejection_reason}" if each.rejection_reason else "adapted",
            each.clip_count,
            each.before,
            each.after,
        )
        for head, results in adapted.results.items()
        for each in results
    ]
    columns = [
        *map(Column, ("head", "scale", "result")),
        Column("clips", "d"),
        Column("before", ".3f"),
        Column("after", ".3f"),
    ]
    title = f"CCC by cross-validation over {'speakers' if adapted.by_speaker else 'clips'}"
    joined = len(adapted.bundle.bank.speakers) - len(original.bank.speakers)
    notes = [
        f"Wrote bundle {adapted.bundle.manifest.bundle_id} to {out}, from bundle {original.manifest.bundle_id}.",
        f"Clips used: {adapted.clip_count} of {clips_read}. Speakers who joined the bank: {joined}.",
    ]
    warnings = []
    if not adapted.by_speaker:
        warnings.append("These folds are not speaker-disjoint, so other speakers may gain less.")
    if adapted.seen_speakers:
        warnings.append(
            f"The bundle was already trained on {format_list(list(map(repr, adapted.seen_speakers)))}, "
            "so these results do not hold for new users. They were not added to the bank again."
        )
    if all(each.rejection_reason for results in adapted.results.values() for each in results):
        warnings.append("No scale improved, so the heads are the original ones. Check the ratings, or rate more clips.")
    return Document("voicekin adapt", [Table("adaptation", title, columns, rows)], notes=notes, warnings=warnings)
