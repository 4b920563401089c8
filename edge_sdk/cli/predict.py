"""`voicekin predict`: scores files."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click

import edge_sdk
from edge_sdk.cli import options
from edge_sdk.cli.formatters import Row, create_segment_formatter, create_summary_formatter
from edge_sdk.cli.output import open_row_writer, print_note, show_progress
from edge_sdk.cli.parallel import map_in_parallel
from edge_sdk.errors import AudioError

if TYPE_CHECKING:
    from edge_sdk.audio import ChannelChoice
    from edge_sdk.segment import Segment

_MAX_PLOTTED_FILES: Final = 24
_PLOT_SUFFIXES: Final = (".png", ".svg", ".pdf")


@click.command()
@options.paths_argument
@options.model_option
@options.user_option(required=False)
@options.member_option
@options.channel_option
@click.option("--turns", type=options.PATH, help="An RTTM file of speaker turns. Its file ids are the audio's names.")
@click.option("--whole", is_flag=True, help="Print one result per speaker of each file, not one per segment.")
@click.option("--summary", is_flag=True, help="Summarise each speaker of each file: seconds, means and emotions.")
@options.history_option
@click.option(
    "--at",
    type=datetime.fromisoformat,
    metavar="ISO8601",
    help="When the recording began, as in 2026-03-02T09:00+01:00.  [default: the file's modification time]",
)
@click.option("--plot", type=options.PATH, help="Also draw a timeline to this .png, .svg or .pdf file.")
@click.option("--workers", type=click.IntRange(1, 256), help="Files to score at once.  [default: the core count]")
@options.json_option
@options.csv_option
def predict(
    paths: tuple[Path, ...],
    model: Path,
    user: Path | None,
    members: dict[str, Path],
    channel: ChannelChoice,
    turns: Path | None,
    whole: bool,
    summary: bool,
    history: bool,
    at: datetime | None,
    plot: Path | None,
    workers: int | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Score audio files, and directories of them.

    A path of - reads a file from standard input. An unreadable file is reported, and the others are scored.
    """
    if whole and summary:
        raise click.UsageError("--whole and --summary are mutually exclusive")
    if at and not history:
        raise click.UsageError("--at needs --history")
    files, failure_count = options.find_files(paths), 0
    if plot:
        _check_plot_options(plot, len(files))
    if turns and not turns.is_fifo():  # a pipe can be read only once
        from edge_sdk.turns import parse_rttm

        parse_rttm(turns)  # an invalid file is reported once, not for each recording
    scorer = options.open_scorer(model, user, members, history=history)
    labels, has_speakers = scorer.model.manifest.emotion_labels, bool(members or turns)
    if summary:
        formatter = create_summary_formatter(labels, has_speakers=has_speakers)
    else:
        formatter = create_segment_formatter(labels, has_files=True, has_speakers=has_speakers)
    timelines: dict[str, list[Row]] = {}

    def score_file(file: Path) -> Iterator[Segment]:
        audio = sys.stdin.buffer if str(file) == "-" else file
        if isinstance(scorer, edge_sdk.Recognizer):
            segments = scorer.iter_predict(audio, channel=channel, turns=turns)
        else:
            start_time = at or _get_modification_time(file)
            segments = scorer.iter_predict(audio, channel=channel, turns=turns, at=start_time, keep_date=not at)
        return filter(None, map(scorer.pool, _group_by_speaker(segments))) if whole else segments

    def track_segments(segments: Iterable[Segment], file: Path, file_index: int) -> Iterator[Segment]:
        segment = None
        for segment in segments:
            description = f"file {file_index + 1} of {len(files)}, at {segment.end:.0f} s"
            update_progress(completed=file_index, description=description)
            if plot:
                title = [str(file), *[f"channel {segment.channel}"] * (segment.channel is not None), segment.speaker]
                timelines.setdefault(", ".join(filter(None, title)), []).append(segment.to_dict())
            yield segment
        if segment is None:
            print_note(f"{file}: no speech was found")

    with (
        # A progress bar would corrupt JSON and CSV on the same terminal.
        show_progress(len(files), enabled=not ((as_json or as_csv) and sys.stdout.isatty())) as update_progress,
        open_row_writer(formatter, as_json=as_json, as_csv=as_csv) as write_row,
        closing(map_in_parallel(score_file, files, workers or os.process_cpu_count() or 1)) as results,
    ):
        for file_index, (file, result) in enumerate(zip(files, results, strict=True)):
            try:
                segments = track_segments(result, file, file_index)
                for row in _summarise_speakers(segments) if summary else (segment.to_dict() for segment in segments):
                    write_row({"file": str(file), **row})
            except AudioError as error:
                print_note(f"Error: {error}")
                failure_count += 1
    if plot:
        if not timelines:
            raise click.ClickException("there is no speech to plot")
        from edge_sdk.cli.plot import draw_timelines

        draw_timelines(timelines, plot)
    sys.exit(1 if failure_count else 0)


def _get_modification_time(file: Path) -> datetime | None:
    return datetime.fromtimestamp(file.stat().st_mtime) if file.is_file() else None


def _group_by_speaker(segments: Iterable[Segment]) -> list[list[Segment]]:
    """Group by channel and `speaker`. The groups are sorted by channel, then in order of appearance."""
    groups: dict[tuple[int, str | None], list[Segment]] = {}
    for segment in segments:
        groups.setdefault((-1 if segment.channel is None else segment.channel, segment.speaker), []).append(segment)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _summarise_speakers(segments: Iterable[Segment]) -> Iterator[Row]:
    """Yield one row per channel, `speaker` and value of `is_user`."""
    for group in _group_by_speaker(segments):
        for is_user in (True, None, False):
            if matching := [segment for segment in group if segment.is_user is is_user]:
                key = {"channel": group[0].channel, "speaker": group[0].speaker, "is_user": is_user}
                yield key | edge_sdk.summarise(matching).to_dict()


def _check_plot_options(plot: Path, file_count: int) -> None:
    """Fail before the scoring, which can take long."""
    if plot.suffix.lower() not in _PLOT_SUFFIXES:  # also keeps `--plot *.wav` from overwriting a recording
        raise click.UsageError(f"--plot takes a file that ends in {', '.join(_PLOT_SUFFIXES)}")
    if not plot.parent.is_dir():
        raise click.UsageError(f"--plot cannot write to {plot}: its directory does not exist")
    if file_count > _MAX_PLOTTED_FILES:
        raise click.UsageError(f"--plot draws at most {_MAX_PLOTTED_FILES} files, and there are {file_count}")
    if find_spec("matplotlib") is None:
        raise click.ClickException("for --plot, run: pip install 'voicekin[plot]'")
