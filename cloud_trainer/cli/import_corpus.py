"""`voicekin-cloud import`."""

import inspect
from pathlib import Path

import click

from cloud_trainer.corpora.importers import IMPORTERS, import_corpus
from cloud_trainer.corpora.importers.traces import DEFAULT_DELAY_S


@click.command(
    "import", short_help="Convert a published corpus to a manifest.", epilog=f"CORPUS: {', '.join(IMPORTERS)}."
)
@click.argument("corpus", metavar="CORPUS", type=click.Choice(list(IMPORTERS), case_sensitive=False))
@click.argument("directory", metavar="DIRECTORY", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--out",
    "-o",
    "output_path",
    type=click.Path(path_type=Path),
    help="A .csv file, or a directory for manifest.csv.  [default: CORPUS.csv]",
)
@click.option("--force", is_flag=True, help="Replace an existing manifest.")
@click.option(
    "--delay",
    "delay_s",
    metavar="SECONDS",
    type=click.FloatRange(0, 10),
    help=f"semaine, recola: the raters' reaction delay.  [default: {DEFAULT_DELAY_S:g}]",
)
@click.option(
    "--speakers",
    type=click.Path(dir_okay=False, path_type=Path),
    help="semaine: a table with the columns session and speaker.",
)
@click.option("--reverse-arousal", is_flag=True, default=None, help="msp-improv: read 1 as excited and 5 as calm.")
def command(corpus: str, directory: Path, output_path: Path | None, force: bool, **options: object) -> None:
    """Write the manifest of the CORPUS at any depth under DIRECTORY. Audio files are not copied."""
    importer_options = {name: value for name, value in options.items() if value is not None}
    for option in command.params:
        if (
            option.name in importer_options
            and option.name not in inspect.signature(IMPORTERS[corpus].read_rows).parameters
        ):
            raise click.UsageError(f"{option.opts[0]} does not apply to {corpus}")

    report = import_corpus(corpus, directory, output_path or Path(f"{corpus}.csv"), overwrite=force, **importer_options)
    unknown_count = report.unknown_speaker_clip_count
    unknown = f" ({unknown_count:,} of unknown speakers)" if unknown_count else ""
    click.echo(f"Wrote {report.manifest}: {report.clip_count:,} clips{unknown}, {report.speaker_count:,} speakers")
    for reason, count in report.skipped_counts.items():
        click.echo(f"Skipped {count:,}: {reason}")
    click.echo(f"Licence: {report.metadata.licence}\nCredit: {report.metadata.credit}")
    for note in report.notes:
        click.echo(note)
