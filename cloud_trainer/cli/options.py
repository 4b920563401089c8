"""Options and status output shared by several subcommands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, TaskID

from cloud_trainer.progress import ProgressCallback


def _resolve_device(_context: click.Context, _option: click.Parameter, name: str) -> str:
    import torch  # takes seconds, and `--help` does not need it

    if name == "cuda" and not torch.cuda.is_available():
        raise click.BadParameter("torch finds no CUDA GPU on this machine")
    return name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu"


bundle_option = click.option(
    "--bundle",
    metavar="NAME|DIRECTORY",
    help="`starter`, `large`, or the output of `train` or `adapt`.  [default: starter]",
)
encoder_option = click.option(
    "--encoder",
    metavar="NAME|DIRECTORY",
    help="voicekin, large, compare, whisper-tiny, whisper-base, or the output of `encoder`.  [default: the preset's]",
)
everyday_option = click.option(
    "--everyday",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="MANIFEST",
    help="Unlabelled everyday speech. Can be repeated.",
)
whisper_option = click.option(
    "--whisper",
    type=click.Path(path_type=Path),
    help="A directory with Whisper's model.safetensors.  [default: download]",
)
adamw_option = click.option("--adamw", is_flag=True, help="Use AdamW instead of the paper's SGD, for fewer epochs.")
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    callback=_resolve_device,
    help="The torch device.  [default: cuda if available]",
)
workers_option = click.option("--workers", type=click.IntRange(1), help="Parallel jobs.  [default: one per core]")
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask scheduler's workers.")
seed_option = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True)


def print_status(message: str) -> None:
    """Print `message` to standard error."""
    click.echo(message, err=True)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws one progress bar per task on standard error."""
    tasks: dict[str, TaskID] = {}
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:

        def update_task(task: str, completed: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = progress.add_task(escape(task))
            progress.update(tasks[task], completed=completed, total=total)

        yield update_task
