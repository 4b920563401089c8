"""`voicekin listen`: scores live audio."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Final

import click

import edge_sdk
from edge_sdk.cli import options
from edge_sdk.cli.formatters import create_segment_formatter
from edge_sdk.cli.output import open_row_writer, print_note
from edge_sdk.cli.user import describe_progress

if TYPE_CHECKING:
    from edge_sdk import Progress
    from edge_sdk.audio import ChannelChoice

_CHUNKS_PER_SECOND: Final = 20


@click.command()
@options.model_option
@options.user_option(required=False)
@options.member_option
@click.option("--stdin/--microphone", default=None, help="The source.  [default: the microphone, at a terminal]")
@click.option("--device", help="The microphone's index, or a part of its name.")
@click.option("--sample-rate", type=int, help="In Hz. Standard input needs it.  [default: the microphone's]")
@click.option("--channels", type=int, default=1, show_default=True, help="The number of interleaved channels.")
@options.channel_option
@click.option("--interim", type=click.FloatRange(0.1), metavar="SECONDS", help="Also score the utterance so far.")
@click.option("--enroll", is_flag=True, help="Also enrol the speech of --user, or of each --member.")
@options.rolling_option
@options.vouch_option
@options.history_option
@options.json_option
@options.csv_option
def listen(
    model: Path,
    user: Path | None,
    members: dict[str, Path],
    stdin: bool | None,
    device: str | None,
    sample_rate: int | None,
    channels: int,
    channel: ChannelChoice,
    interim: float | None,
    enroll: bool,
    rolling: bool,
    vouch: bool,
    history: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Score the microphone, or PCM on standard input, live.

    PCM is 16-bit little-endian. --json prints one object per line. Ctrl-C or the end of input stops it.
    """
    if (enroll and not (user or members)) or ((rolling or vouch) and not enroll):
        raise click.UsageError("--rolling and --vouch need --enroll, and --enroll needs --user or --member")
    if vouch and members:
        raise click.UsageError("--vouch and --member are mutually exclusive")
    if stdin or (stdin is None and device is None and not sys.stdin.isatty()):
        if sample_rate is None:
            raise click.UsageError("PCM on standard input needs --sample-rate; for the microphone, pass --microphone")
        chunks = iter(partial(os.read, sys.stdin.fileno(), 2**16), b"")  # returns the available bytes immediately
    else:
        sample_rate, chunks = _open_microphone(device, sample_rate, channels)
    scorer = options.open_scorer(model, user, members, history=history, rolling=rolling, allow_new_user=enroll)
    enrolment_options: dict[str, Any] = {}
    if enroll:
        enrolment_options = {"enroll": True} | ({} if members else {"vouch": vouch, "on_progress": _print_progress})
    stream = scorer.stream(
        sample_rate=sample_rate, channels=channels, channel=channel, interim_interval_s=interim, **enrolment_options
    )
    formatter = create_segment_formatter(
        scorer.model.manifest.emotion_labels, has_files=False, has_speakers=bool(members), has_interim=bool(interim)
    )
    with open_row_writer(formatter, as_json=as_json, as_csv=as_csv, live=True) as write_row:
        with suppress(KeyboardInterrupt):
            for chunk in chunks:
                for segment in stream.push(chunk):
                    write_row(segment.to_dict())
        for segment in stream.flush():
            write_row(segment.to_dict())


def _print_progress(progress: Progress) -> None:
    if progress.added_seconds:
        print_note(describe_progress(progress))


def _open_microphone(name: str | None, sample_rate: int | None, channels: int) -> tuple[int, Iterator[bytes]]:
    sounddevice = _import_sounddevice()
    device = int(name) if name and name.isdecimal() else name
    try:
        device_info = sounddevice.query_devices(device, "input")
    except (sounddevice.PortAudioError, ValueError) as error:
        raise edge_sdk.AudioError(f"found no such microphone: {' '.join(str(error).split())}") from error
    rate = sample_rate or round(device_info["default_samplerate"])

    def read_chunks() -> Iterator[bytes]:
        try:
            # The buffer must cover the scoring time of the longest segment.
            with sounddevice.RawInputStream(rate, device=device, channels=channels, dtype="int16", latency=0.3) as mic:
                print_note(f"Listening to {device_info['name']}. Ctrl-C stops.")
                while True:
                    data, overflowed = mic.read(rate // _CHUNKS_PER_SECOND)
                    if overflowed:
                        print_note("Some audio was lost: scoring fell behind the microphone.")
                    yield bytes(data)
        except sounddevice.PortAudioError as error:
            raise edge_sdk.AudioError(f"{device_info['name']}: {error}") from error

    return rate, read_chunks()


def _import_sounddevice() -> ModuleType:
    try:
        import sounddevice
    except (ImportError, OSError) as error:
        raise click.ClickException(
            f"{error}. For the microphone, run: pip install 'voicekin[mic]' (Linux needs libportaudio2 too)"
        ) from error
    module: ModuleType = sounddevice
    return module
