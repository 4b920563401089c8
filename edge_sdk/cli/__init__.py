"""The `voicekin` command. Subcommands import their dependencies lazily, so that `--help` is fast."""

from typing import Any, Final

import click

from edge_sdk.cli.cloud import download, forget, personalize, update
from edge_sdk.cli.listen import listen
from edge_sdk.cli.output import escape_control_characters, prepare_stdout
from edge_sdk.cli.predict import predict
from edge_sdk.cli.user import attribute, enroll, remove, report, reset_enrolment, status
from edge_sdk.errors import CloudError, VoicekinError

_CLOUD_EXIT_CODE: Final = 3
_COMMANDS: Final = [download, predict, listen, enroll, personalize, update, status, report]
_COMMANDS.extend([attribute, remove, reset_enrolment, forget])


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        prepare_stdout()
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click handles it silently
            raise
        except (VoicekinError, OSError) as error:
            click.echo(f"Error: {escape_control_characters(str(error))}", err=True)
            ctx.exit(_CLOUD_EXIT_CODE if isinstance(error, CloudError) else 1)


@click.group(cls=_CommandGroup, commands=_COMMANDS)
@click.version_option(package_name="voicekin")
def main() -> None:
    """Score speech for valence, arousal and dominance, on this device.

    Exit codes: 0 success, 1 an error or an unreadable file, 2 wrong usage, 3 a call to the server failed.
    """
