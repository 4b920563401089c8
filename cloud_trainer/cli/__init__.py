"""The `voicekin-cloud` command."""

from importlib import import_module
from typing import Any, Final

import click

from edge_sdk.cli.output import prepare_stdout
from edge_sdk.errors import VoicekinError

SUBCOMMAND_MODULES: Final = {
    "import": "import_corpus",
    "encoder": "encoder",
    "train": "train",
    "export": "export",
    "migrate": "migrate",
    "vectors": "vectors",
    "serve": "serve",
    "batch": "batch",
    "evaluate": "evaluate",
    "study": "study",
    "adapt": "adapt",
}
"""The module of each subcommand. They are imported lazily, because importing torch takes seconds."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = SUBCOMMAND_MODULES.get(cmd_name)
        return import_module(f"{__name__}.{module}").command if module else None

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except ModuleNotFoundError as error:
            raise SystemExit(f"Error: {error}. The trainer is an extra: pip install 'voicekin[cloud]'") from error

    def invoke(self, ctx: click.Context) -> Any:
        prepare_stdout()
        try:
            return super().invoke(ctx)
        except (VoicekinError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_LazyGroup)
@click.version_option(package_name="voicekin")
def main() -> None:
    """Train, evaluate and serve voicekin's models."""
