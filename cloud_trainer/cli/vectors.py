"""`voicekin-cloud vectors`."""

from pathlib import Path

import click

from cloud_trainer.cli.options import bundle_option, print_status, whisper_option


@click.command("vectors", short_help="Write the test vectors that every SDK must reproduce.")
@click.argument("recording", type=click.Path(dir_okay=False, path_type=Path))
@bundle_option
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A new or empty directory, or one that contains earlier vectors.",
)
@whisper_option
def command(recording: Path, bundle: str | None, output_directory: Path, whisper: Path | None) -> None:
    """Derive test recordings from RECORDING, which has one speaker, and write the Python SDK's results for them."""
    if any(output_directory.glob("*")) and not (output_directory / "vectors.json").exists():
        raise click.ClickException(f"{output_directory} is not empty: pass a new directory to --out")

    from cloud_trainer.bundle import Bundle
    from edge_sdk.audio import read
    from edge_sdk.model import DeviceModel
    from export.vector_recordings import SOURCE_SECONDS, make_recordings
    from export.vectors import compute_vectors, format_vectors

    recordings = make_recordings(read(recording, end_s=SOURCE_SECONDS))
    model = DeviceModel(*Bundle.load(bundle).export_device_model(whisper, print_status))
    files = recordings | {"vectors.json": format_vectors(compute_vectors(model, recordings))}
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (output_directory / name).write_bytes(data)
    click.echo(f"Wrote {', '.join(files)} to {output_directory}")
