"""The subcommands that work on a user's directory without a server."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

import edge_sdk
from edge_sdk.atomic import write_atomically
from edge_sdk.cli import options
from edge_sdk.cli.formatters import Row
from edge_sdk.cli.output import escape_control_characters, print_note, print_result, show_progress

if TYPE_CHECKING:
    from edge_sdk import Progress, User
    from edge_sdk.audio import ChannelChoice
    from edge_sdk.user.records import StoredSegment
    from edge_sdk.user.trend import Period

REPORT_KEY_PREFIX: Final = "report:"
"""In the store's `meta`, it precedes the path of each page that `report` wrote, so that `forget` can name them."""

_MAX_DAILY_SPAN_DAYS: Final = 60
_HEAD_DESCRIPTIONS: Final = {
    "base": "the base model's",
    "personal": "personal",
    "other bundle": "the base model's, since the personal one was made for another model",
    "damaged": "the base model's, since the personal one is corrupt",
}


def open_user(model: str, directory: Path) -> User:
    return edge_sdk.Recognizer(model).user(options.require_user_directory(directory))


def describe_progress(progress: Progress) -> str:
    text = f"{int(progress.seconds)} of {progress.target_seconds:.0f} s of speech, in {progress.segments} segments"
    return f"{text}: ready to personalize" if progress.ready else text


def _get_progress_fields(progress: Progress) -> Row:
    return {name: getattr(progress, name) for name in ("seconds", "target_seconds", "segments", "ready")}


@click.command()
@options.paths_argument
@options.model_option
@options.user_option(required=True)
@options.channel_option
@options.rolling_option
@options.vouch_option
@options.json_option
def enroll(
    paths: tuple[Path, ...],
    model: str,
    user: Path,
    channel: ChannelChoice,
    rolling: bool,
    vouch: bool,
    as_json: bool,
) -> None:
    """Add recordings of one person to their enrolment.

    PATHS are files and directories. An unreadable file is reported, and the rest are enrolled. No audio is kept.
    The first seconds define the voice, and after them other speakers are rejected.
    """
    files = options.find_files(paths)
    speaker = edge_sdk.Recognizer(model).user(user, rolling=rolling)
    with show_progress(len(files)) as update:
        file_counts = iter(range(1, len(files) + 1))

        def on_progress(progress: Progress) -> None:
            # Enrolment ends with the files or at its target, whichever comes first.
            fraction = 0 if rolling else progress.seconds / progress.target_seconds
            update(completed=max(next(file_counts), fraction * len(files)), description=describe_progress(progress))
            for skipped in progress.skipped:
                if skipped.reason != "enrolment full":
                    print_note(f"Error: {skipped.message}" if skipped.reason == "unreadable" else skipped.message)

        progress = speaker.enroll(files, channel=channel, vouch=vouch, on_progress=on_progress)
    reasons = Counter(skipped.reason for skipped in progress.skipped)
    lines = [f"Added {progress.added_seconds:.1f} s. Enrolled: {describe_progress(progress)}."]
    if full_count := reasons["enrolment full"]:
        lines.append(f"Files with unused speech: {full_count}. To enrol past 200 s, pass --rolling.")
    if rejected_count := reasons["another voice"]:
        lines.append(f"Files with another voice: {rejected_count}. If that is this user after all, pass --vouch.")
    fields = {"added_seconds": progress.added_seconds, "skipped": list(map(asdict, progress.skipped))}
    print_result({**_get_progress_fields(progress), **fields}, lines, as_json=as_json)
    sys.exit(1 if reasons["unreadable"] else 0)


@click.command()
@options.model_option
@options.user_option(required=False)
@options.json_option
def status(model: str, user: Path | None, as_json: bool) -> None:
    """Describe the model, and a user's enrolment, head and corrections."""
    recognizer = edge_sdk.Recognizer(model)
    manifest = recognizer.model.manifest
    fields = {"model": str(model), "bundle_id": manifest.bundle_id, "encoder": manifest.encoder}
    table = {
        "Model": f"{model} (bundle {manifest.bundle_id}, encoder {manifest.encoder})",
        "Trained on": ", ".join(f"{corpus.name} ({corpus.licence})" for corpus in manifest.corpora),
    }
    user_fields = {}
    if user:
        if not user.expanduser().is_dir():
            print_note(f"There is no user in {user} yet: start one with `voicekin enroll`.")
        state = recognizer.user(user).status()
        user_fields = {"user": str(user), **_get_progress_fields(state.progress), **vars(state)}
        del user_fields["progress"]
        table |= {
            "User": str(user),
            "Enrolled": describe_progress(state.progress)
            + "; another encoder's enrolment is kept too" * state.other_encoder,
            "New": f"{state.new_segments} segments ({state.new_seconds:.0f} s) that no upload has described",
            "Head": _HEAD_DESCRIPTIONS[state.head] + "; it is stale: personalize again" * state.head_is_stale,
            "Corrections": str(state.corrections or "none"),
            "Voice": "known" if state.voice_known else "not known yet",
            "History": f"{state.history} segments" if state.history else "none",
            "Excluded": f"{state.excluded_seconds:.0f} s in the history are attributed to other speakers",
            "Record": f"stored at {', '.join(state.stored_at)}" if state.stored_at else "none stored",
        }
    print_result({**fields, **user_fields}, [f"{name:<12}{text}" for name, text in table.items()], as_json=as_json)


@click.command()
@options.model_option
@options.user_option(required=True)
@click.option(
    "--by", type=click.Choice(["day", "week"]), help=f"[default: day, or week past {_MAX_DAILY_SPAN_DAYS} days]"
)
@click.option("--out", type=options.PATH, default="voicekin-report.html", show_default=True, help="The page to write.")
@options.json_option
def report(model: str, user: Path, by: Period | None, out: Path, as_json: bool) -> None:
    """Write one self-contained page on how a user has sounded over time.

    It shows the history that `predict --history` and `listen --history` keep. --json also prints the trend.
    """
    from edge_sdk.trend_page import render_trend_page
    from edge_sdk.user.store import UserStore, set_meta

    if out.suffix.lower() not in (".html", ".htm"):  # also prevents overwriting a recording by mistake
        raise click.UsageError("--out takes a file that ends in .html")
    if not out.parent.is_dir():
        raise click.UsageError(f"--out cannot write to {out}: its directory does not exist")
    speaker = open_user(model, user)
    trend = speaker.trend(by=by or "day")
    if trend and not any(summary.segments for summary in trend.values()):
        raise edge_sdk.EnrolmentError(
            f"all of the history in {user} is attributed to other speakers: see `voicekin attribute --help`"
        )
    if not trend:
        raise edge_sdk.EnrolmentError(f"{user} has no history for this model: keep one with `predict --history`")
    if by is None and (max(trend) - min(trend)).days > _MAX_DAILY_SPAN_DAYS:
        trend = speaker.trend(by=(by := "week"))
    page = render_trend_page(trend, by=by or "day", name=escape_control_characters(speaker.folder.name))
    write_atomically(out, page.encode(), private=True)
    with UserStore(user).write() as database:
        set_meta(database, **{f"{REPORT_KEY_PREFIX}{out.absolute()}": True})
    rows = [{"date": day.isoformat(), **summary.to_dict()} for day, summary in trend.items()]
    print_result({"page": str(out), "by": by or "day", "trend": rows}, [f"Wrote {out}."], as_json=as_json)


def _selection_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the arguments that select past speech: recordings, and days of the history."""
    for option in (
        options.json_option,
        options.channel_option,
        click.option("--day", "days", type=click.DateTime(["%Y-%m-%d"]), multiple=True, help="A day of the history."),
        options.user_option(required=True),
        options.model_option,
        click.argument("paths", nargs=-1, type=options.PATH),
    ):
        command = option(command)
    return command


def _find_segments(
    speaker: User, paths: tuple[Path, ...], days: tuple[datetime, ...], channel: ChannelChoice
) -> list[StoredSegment]:
    """Return the selected segments. An unreadable file raises before anything is changed."""
    if not (paths or days):
        raise click.UsageError("pass the paths of recordings, or --day")
    sources: list[Path | date] = [*options.find_files(paths), *(day.date() for day in days)]
    segments = {each.hash: each for source in sources for each in speaker.find_segments(source, channel=channel)}
    if not segments:
        raise edge_sdk.EnrolmentError("the given recordings and days have no speech, so nothing was changed")
    return list(segments.values())


@click.command()
@_selection_options
@click.option("--is-user/--not-user", default=None, help="Whose speech it is.")
def attribute(model: str, user: Path, is_user: bool | None, as_json: bool, **selection: Any) -> None:
    """Label the speech in PATHS or on --day as the user's or as another speaker's.

    The history is attributed again, so similar speech follows the label.
    """
    if is_user is None:
        raise click.UsageError("pass --is-user or --not-user")
    speaker = open_user(model, user)
    speaker.attribute_segments(segments := _find_segments(speaker, **selection), is_user=is_user)
    excluded_s, owner = speaker.status().excluded_seconds, "the user's" if is_user else "another speaker's"
    line = f"Labelled {len(segments)} segments as {owner}. The trend now excludes {excluded_s:.0f} s."
    print_result({"segments": len(segments), "excluded_seconds": excluded_s}, [line], as_json=as_json)


@click.command()
@_selection_options
def remove(model: str, user: Path, as_json: bool, **selection: Any) -> None:
    """Erase the speech in PATHS or on --day from the history, the enrolment and the corrections.

    The audio files stay.
    """
    speaker = open_user(model, user)
    if not (removed_count := speaker.remove_segments(_find_segments(speaker, **selection))):
        raise edge_sdk.EnrolmentError(f"{user} holds none of this speech, so nothing was erased")
    print_result({"segments": removed_count}, [f"Erased {removed_count} segments."], as_json=as_json)


@click.command("reset-enrolment")
@options.model_option
@options.user_option(required=True)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation at a terminal.")
def reset_enrolment(model: str, user: Path, yes: bool) -> None:
    """Erase the enrolment and the speaker reference. The history, the corrections and the head stay."""
    speaker = open_user(model, user)
    state = speaker.status()
    if not (state.progress.segments or state.voice_known or state.other_encoder):
        raise edge_sdk.EnrolmentError(f"nothing is enrolled in {user}")
    if not yes and sys.stdin.isatty():
        click.confirm(f"Erase the enrolment in {user} ({describe_progress(state.progress)})?", abort=True)
    speaker.reset_enrolment()
    print_note(f"Erased the enrolment in {user}. Enrol again, and the history is attributed to the new voice.")
