"""`voicekin-cloud export`."""

from pathlib import Path

import click

from cloud_trainer.cli.options import bundle_option, print_status, whisper_option


@click.command("export")
@bundle_option
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(path_type=Path),
    help="The directory of the device model.",
)
@whisper_option
def command(bundle: str | None, output_directory: Path, whisper: Path | None) -> None:
    """Write a bundle's device model."""
    from cloud_trainer.bundle import Bundle
    from edge_sdk.model import save_model_directory

    manifest, files = Bundle.load(bundle).export_device_model(whisper, print_status)
    save_model_directory(output_directory, manifest, files)
    size_mb = sum(map(len, files.values())) / 1e6
    click.echo(f"Wrote the device model of bundle {manifest.bundle_id} to {output_directory} ({size_mb:.1f} MB)")
