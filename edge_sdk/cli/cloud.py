"""The subcommands that may call a server: `download`, `personalize`, `update` and `forget`."""

import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import edge_sdk
from edge_sdk.cli import default_model, options
from edge_sdk.cli.output import print_note, print_result, show_progress
from edge_sdk.cli.user import REPORT_KEY_PREFIX, open_user

if TYPE_CHECKING:
    from edge_sdk.user.store import UserStore


@click.command()
@options.download_option
@options.server_options()
@options.json_option
def download(model: Path, as_json: bool, **server: Any) -> None:
    """Download the server's newest device model."""
    with edge_sdk.CloudClient(**server) as cloud, show_progress(1) as update_progress:

        def on_progress(done: int, total: int) -> None:
            update_progress(completed=done, total=total, description=f"{done / 1e6:.1f} of {total / 1e6:.1f} MB")

        default_model.record_download(cloud.download_model(model.expanduser(), on_progress=on_progress))
    bundle_id = edge_sdk.Recognizer(model).model.manifest.bundle_id
    line = f"The model of bundle {bundle_id} is in {model}."
    print_result({"model": str(model), "bundle_id": bundle_id}, [line], as_json=as_json)


@click.command()
@options.model_option
@options.user_option(required=True)
@click.option("--early", is_flag=True, help="Accept under 200 s of speech, with at least five segments.")
@click.option("--store", is_flag=True, help="Let the server keep the profile, and refit it for later models.")
@click.option("--fetch", is_flag=True, help="Upload no profile: get the newest head of the stored one.")
@options.server_options()
@options.json_option
def personalize(model: str, user: Path, early: bool, store: bool, fetch: bool, as_json: bool, **server: Any) -> None:
    """Upload a user's voice statistics, and install their personal head."""
    from edge_sdk.user.uploads import MIN_NEW_SPEECH_S

    if fetch and (early or store):
        raise click.UsageError("--fetch uploads no profile, so it takes neither --early nor --store")
    speaker = open_user(model, user)
    with edge_sdk.CloudClient(**server) as cloud:
        result = speaker.fetch_head(cloud) if fetch else speaker.personalize(cloud, early=early, store=store)
    lines = [f"Uploaded {result.uploaded_bytes:,} bytes, and installed a head of {result.head_bytes:,} bytes."]
    if not fetch and (new_s := speaker.status().new_seconds):
        lines.append(
            f"The profile is unchanged, to protect the {new_s:.0f} s enrolled since the last one. "
            f"It changes after {MIN_NEW_SPEECH_S:.0f} s of new speech."
        )
    if result.neighbours:
        lines.append(f"Nearest training speakers: {', '.join(result.neighbours)}")
    if result.newer_bundle:
        lines.append("The server has a newer model: run `voicekin update`.")
    print_result(asdict(result), lines, as_json=as_json)


@click.command()
@options.model_option
@options.user_option(required=True)
@options.server_options()
@options.json_option
def update(model: str, user: Path, as_json: bool, **server: Any) -> None:
    """Switch to the server's newest model, together with the user's personal head for it.

    The model replaces the one in --model. The packaged model's successor goes where `download` puts it.
    """
    speaker = open_user(model, user)
    is_packaged = speaker.model.directory in (None, edge_sdk.DEFAULT_MODEL) or model == "large"
    directory = default_model.DOWNLOADED_MODEL if is_packaged else Path(model).expanduser()
    with edge_sdk.CloudClient(**server) as cloud:
        result = speaker.update_model(cloud, directory)
    default_model.record_download(directory)
    head = speaker.status().head
    lines = [f"The model of bundle {result.bundle_id} is in {directory}, and {user} scores with its {head} head."]
    fields = {"model": str(directory), "bundle_id": result.bundle_id, "changed": result.changed, "head": head}
    print_result(fields, lines, as_json=as_json)


@click.command()
@options.user_option(required=True)
@click.option("--head-only", is_flag=True, help="Return to the base head, and keep the rest.")
@click.option("--corrections-only", is_flag=True, help="Erase the user's corrections, and keep the rest.")
@click.option("--history-only", is_flag=True, help="Erase the user's history, and keep the rest.")
@click.option("--abandon-record", is_flag=True, help="Erase the secret even if no server confirms.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation at a terminal.")
@options.server_options(default=None)
def forget(
    user: Path,
    head_only: bool,
    corrections_only: bool,
    history_only: bool,
    abandon_record: bool,
    yes: bool,
    address: str | None,
    **server: Any,
) -> None:
    """Erase a user, on this device and on every server that stored their record.

    Other files in the user's directory stay. No model is needed, and no server unless a record was stored.
    """
    from edge_sdk.user import erasure
    from edge_sdk.user.migrations import migrate_legacy_files

    store = _open_existing_store(user)
    parts = ["the corrections"] * corrections_only + ["the history"] * history_only
    if not yes and sys.stdin.isatty() and (parts or not head_only):  # only a head can be recreated
        subject = " and ".join(parts) or "the enrolment, the personal head, the corrections and the history"
        click.confirm(f"Erase {subject} in {user}?", abort=True)
    if not (head_only or parts):
        _forget_everywhere(store, address, server, abandon_record=abandon_record)
        return
    migrate_legacy_files(store)
    if head_only:
        erasure.remove_heads(store)
        print_note(f"{user} now scores with the base head.")
    if corrections_only:
        erasure.remove_corrections(store)
        print_note(f"Erased the corrections in {user}.")
    if history_only:
        erasure.remove_history(store)
        print_note(f"Erased the history in {user}.")


def _open_existing_store(directory: Path) -> UserStore:
    """Return the store in `directory`, or raise `EnrolmentError` if there is none, naming any users below it."""
    from edge_sdk.user.migrations import list_legacy_files
    from edge_sdk.user.store import UserStore

    store = UserStore(options.require_user_directory(directory))
    if store.path.exists() or list_legacy_files(store) or store.list_files("voicekin-write.lock"):
        return store
    children = sorted({str(directory / path.parent.name) for path in store.directory.glob("*/voicekin-*")})
    hint = f". Pass the directory of one user, such as {', '.join(children[:3])}" if children else ""
    raise edge_sdk.EnrolmentError(f"there is no user in {directory}, so nothing was erased{hint}")


def _forget_everywhere(store: UserStore, address: str | None, server: dict[str, Any], *, abandon_record: bool) -> None:
    from edge_sdk.user import erasure

    recorded: list[str] = []
    with suppress(edge_sdk.EnrolmentError):  # `forget_user` reports it
        recorded = [credential.address for credential in erasure.load_all_credentials(store)]
    # The token and TLS options that come with --server are for that server alone.
    servers = dict.fromkeys(recorded, {"timeout_s": server["timeout_s"]} if address else server)
    if address:
        servers[address] = server
    reports = [key.removeprefix(REPORT_KEY_PREFIX) for key in store.meta if key.startswith(REPORT_KEY_PREFIX)]
    try:
        with ExitStack() as stack:
            clouds = [stack.enter_context(edge_sdk.CloudClient(each, **values)) for each, values in servers.items()]
            erasure.forget_user(store, clouds, abandon_record=abandon_record)
    finally:
        for report in filter(lambda path: Path(path).exists(), reports):
            print_note(f"Not erased: the report page {report}")
    print_note(
        f"Forgot {store.directory}. Copies are not erased: report pages, backups, profile files, "
        "and heads that `voicekin-cloud batch --out` wrote."
    )
