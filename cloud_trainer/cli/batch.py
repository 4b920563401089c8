"""`voicekin-cloud batch`."""

import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cloud_trainer.cli.options import (
    bundle_option,
    device_option,
    print_status,
    scheduler_option,
    show_progress,
    workers_option,
)
from cloud_trainer.cli.strategy_options import pop_settings, strategy_options
from cloud_trainer.corpora.validation import format_list

if TYPE_CHECKING:
    from cloud_trainer.batch import DirectorySink, DirectorySource, StoreSource


@click.command("batch")
@click.option("--profiles", type=click.Path(path_type=Path), help="Read a directory of USER.json files.")
@click.option("--store", metavar="URL", help="Read this store, and without --out write to it.  [env: VOICEKIN_STORE]")
@click.option(
    "--out",
    "output_directory",
    type=click.Path(path_type=Path, file_okay=False),
    help="Write USER.onnx files to this directory.",
)
@bundle_option
@click.option(
    "--scope",
    type=click.Choice(["individual", "global"]),
    help="Adapt to each user, or once to all: with --out that writes one file, pool.onnx.  [default: individual]",
)
@strategy_options
@click.option("--ratio", type=float, help="The weight of the neighbours' speech in --strategy weighting.  [default: 3]")
@device_option
@workers_option
@scheduler_option
def command(
    profiles: Path | None,
    store: str | None,
    output_directory: Path | None,
    bundle: str | None,
    device: str,
    workers: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Personalize many users at once. Run it again to resume.

    Prints one line of JSON per user, and exits with 1 if any user failed.
    """
    if not profiles:
        store = store or os.environ.get("VOICEKIN_STORE")
    if bool(profiles) == bool(store):
        raise click.UsageError("pass either --profiles or --store")
    if profiles and not output_directory:
        raise click.UsageError("--profiles requires --out, because only a device can add its record to a store")
    if output_directory and options["scope"] == "global" and options["baseline"] is None:
        options["baseline"] = False  # a single shared head cannot have per-user speaker normalization
    settings = pop_settings(options)

    import torch

    from cloud_trainer.batch import DirectorySink, DirectorySource, StoreSink, StoreSource, run_batch
    from cloud_trainer.bundle import Bundle
    from cloud_trainer.personalization import Personalizer
    from cloud_trainer.pool import open_pool
    from cloud_trainer.service.store import Store

    torch.set_num_threads(1)  # one core per worker
    if device == "cuda" and not scheduler:
        workers = workers or 2  # one decodes while the other fits; more would only fill the GPU's memory
    start_s = time.monotonic()
    personalizer = Personalizer(Bundle.load(bundle), settings, device=device)
    with ExitStack() as stack:
        if store:
            record_store = stack.enter_context(Store(store, create=False))
        source = DirectorySource(profiles) if profiles else StoreSource(record_store)
        sink = (
            stack.enter_context(DirectorySink.open(output_directory)) if output_directory else StoreSink(record_store)
        )
        if isinstance(sink, DirectorySink):
            stack.callback(_clean_output, source, sink)  # runs even if the job fails
        counts = run_batch(
            personalizer,
            source,
            sink,
            stack.enter_context(open_pool(workers=workers, scheduler=scheduler)),
            on_result=lambda result: click.echo(json.dumps({k: v for k, v in vars(result).items() if v})),
            on_progress=stack.enter_context(show_progress()),
        )
        space_id = personalizer.bundle.manifest.space_id
        skipped_count = 0 if profiles else record_store.count_records() - record_store.count_records(space_id)
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    print_status(f"Finished in {time.monotonic() - start_s:.1f} s: {summary}")
    if skipped_count:
        print_status(f"Stored profiles with another space, left unchanged: {skipped_count:,}")
    if counts["failed"]:
        raise SystemExit(1)


def _clean_output(source: DirectorySource | StoreSource, sink: DirectorySink) -> None:
    """Remove the heads of deleted records. A missing profile file does not prove a deletion, so only list its head."""
    from cloud_trainer.batch import StoreSource

    if isinstance(source, StoreSource):
        if removed_count := sink.remove_deleted(source.store):
            print_status(f"Heads removed because their users deleted their records: {removed_count:,}")
    elif orphans := sink.find_orphans(source):
        names = format_list([repr(f"{user}.onnx") for user in orphans])
        print_status(f"Heads in {sink.directory} with no profile file; delete those of erased users: {names}")
