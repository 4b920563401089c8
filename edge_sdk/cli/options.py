"""The options that several subcommands share, and the objects that they open."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import edge_sdk
from edge_sdk.cli.default_model import DOWNLOADED_MODEL, choose_default_model

if TYPE_CHECKING:
    from edge_sdk import Group, Recognizer, User
    from edge_sdk.audio import ChannelChoice

PATH = click.Path(path_type=Path, readable=False)  # an unreadable file is reported when it is read

paths_argument = click.argument("paths", nargs=-1, required=True, type=PATH)
_model_option = partial(click.option, "--model", type=PATH, envvar="VOICEKIN_MODEL", show_envvar=True)
model_option = _model_option(
    type=click.Path(readable=False),  # a string, so that `large` differs from `./large`
    default=choose_default_model,
    help="`large`, or a device model's directory.  [default: the newer of the downloaded and packaged ones]",
)
download_option = _model_option(default=DOWNLOADED_MODEL, show_default=True, help="The destination directory.")
channel_option = click.option(
    "--channel",
    multiple=True,
    metavar="N|each|mix",
    callback=lambda _context, _option, values: _parse_channels(values),
    help="A channel index from 0, or the mix. With `each`, or when repeated, each channel is scored separately.",
)
member_option = click.option(
    "--member",
    "members",
    multiple=True,
    metavar="[NAME=]DIRECTORY",
    callback=lambda _context, _option, values: _parse_members(values),
    help="An enrolled user to identify by voice. Repeat it for a group. NAME defaults to the directory's name.",
)
vouch_option = click.option("--vouch", is_flag=True, help="Enrol any voice: all of this audio is the user's.")
history_option = click.option("--history", is_flag=True, help="Store the scored segments, for `voicekin report`.")
rolling_option = click.option("--rolling", is_flag=True, help="Enrol past 200 s of speech, and keep the latest 200 s.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


def _parse_channels(values: Sequence[str]) -> ChannelChoice:
    if not values:
        return None
    if all(text.isdecimal() and len(text) < 9 for text in values):
        indices = sorted(set(map(int, values)))
        return indices if len(indices) > 1 else indices[0]
    for keyword in ("each", "mix"):
        if set(values) == {keyword}:
            return keyword
    raise click.BadParameter("expected `each`, `mix`, or channel indices from 0")


def _parse_members(values: Sequence[str]) -> dict[str, Path]:
    members: dict[str, Path] = {}
    for value in values:
        name, _, directory = value.partition("=")
        if not (name and directory) or Path(value).is_dir():
            name, directory = Path(value).resolve().name, value
        if name in members:
            raise click.BadParameter(f"two members are named {name!r}: name them with NAME=DIRECTORY")
        members[name] = Path(directory)
    return members


def user_option[Command: Callable[..., Any]](*, required: bool) -> Callable[[Command], Command]:
    text = "The user's directory." if required else "Score with the personal head in this user's directory."
    return click.option("--user", type=PATH, envvar="VOICEKIN_USER", show_envvar=True, required=required, help=text)


def server_options[Command: Callable[..., Any]](
    *, default: str | None = "localhost:50051"
) -> Callable[[Command], Command]:
    """Return a decorator that adds the connection options, named like `CloudClient`'s arguments."""
    options = [
        click.option(
            "--server", "address", envvar="VOICEKIN_SERVER", show_envvar=True, default=default, show_default=True,
            metavar="HOST:PORT",
        ),
        click.option("--token", envvar="VOICEKIN_TOKEN", show_envvar=True, help="The server's bearer token."),
        click.option("--ca", "root_certificates", type=PATH, help="Verify the server with these PEM certificates."),
        click.option("--insecure", is_flag=True, help="Use no TLS, even off loopback."),
        click.option(
            "--timeout", "timeout_s", type=click.FloatRange(0, 3600, min_open=True), default=30, show_default=True,
            help="Seconds for a call, with its retries.",
        ),
    ]  # fmt: skip

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def require_user_directory(user: Path) -> Path:
    """Return `user` if it is a directory, so that a mistyped path is not treated as an empty user."""
    if not user.expanduser().is_dir():
        raise edge_sdk.EnrolmentError(f"there is no user in {user}: start one with `voicekin enroll`")
    return user


def open_scorer(
    model: str | Path,
    user: Path | None,
    members: Mapping[str, Path],
    *,
    history: bool = False,
    rolling: bool = False,
    allow_new_user: bool = False,
) -> Recognizer | User | Group:
    """Return the group of `members`, or else `user`, or else the recognizer. `members` override VOICEKIN_USER."""
    if members and click.get_current_context().get_parameter_source("user") is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--user and --member are mutually exclusive")
    if history and not (user or members):
        raise click.UsageError("--history needs --user or --member")
    recognizer = edge_sdk.Recognizer(model)
    open_user = partial(recognizer.user, history=history, rolling=rolling)
    if members:
        return recognizer.create_group(
            {name: open_user(require_user_directory(path)) for name, path in members.items()}
        )
    if user:
        return open_user(user if allow_new_user else require_user_directory(user))
    return recognizer


def find_files(paths: Iterable[Path]) -> list[Path]:
    from edge_sdk.audio import find_recordings

    return [file for path in paths for file in find_recordings(path)]
