"""Erases a user, or parts of their data. None of it needs a model."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from edge_sdk.errors import CloudError, EnrolmentError, VoicekinError
from edge_sdk.user.credentials import RecordCredential, load_credentials, replace_credentials
from edge_sdk.user.migrations import list_legacy_files, read_legacy_credentials, read_legacy_marker
from edge_sdk.user.records import StoredSegment
from edge_sdk.user.store import Topic, UserStore

if TYPE_CHECKING:
    from edge_sdk.cloud import CloudClient


def remove_heads(store: UserStore) -> None:
    _execute(store, "DELETE FROM heads", "heads")


def remove_corrections(store: UserStore) -> None:
    _execute(store, "DELETE FROM corrections", "corrections", "speaker")


def remove_history(store: UserStore) -> None:
    _execute(store, "DELETE FROM segments; DELETE FROM recordings", "speaker")  # cancels a pending write-back


def reset_enrolment(store: UserStore) -> None:
    """Erase the enrolment and the speaker reference, and mark the history's inferred attributions as unknown."""
    script = """
        DELETE FROM enrolment; DELETE FROM enrolled_hashes; DELETE FROM centroids; DELETE FROM profiles;
        DELETE FROM meta WHERE key = 'upload_id';
        UPDATE segments SET is_user = NULL, excluded_since = NULL
        WHERE embedding IS NOT NULL AND hash NOT IN (SELECT hash FROM labels)
    """
    _execute(store, script, "speaker")


def remove_segments(store: UserStore, segments: Iterable[StoredSegment]) -> int:
    """Erase `segments` from every table, and return how many of them were stored."""
    if not store.path.exists():
        return 0
    tables, removed_count = ("segments", "enrolment", "enrolled_hashes", "labels", "corrections"), 0
    with store.write("speaker", "corrections") as database:
        for segment in segments:
            cursors = [database.execute(f"DELETE FROM {table} WHERE hash = ?", [segment.hash]) for table in tables]
            removed_count += any(cursor.rowcount for cursor in cursors)
        database.execute("DELETE FROM recordings WHERE id NOT IN (SELECT recording_id FROM segments)")
    return removed_count


def load_all_credentials(store: UserStore) -> list[RecordCredential]:
    """Return the credentials in the database and in files of formats 1 and 2 that have not been migrated."""
    return list(dict.fromkeys([*read_legacy_credentials(store), *load_credentials(store)]))


def forget_user(store: UserStore, clouds: Sequence[CloudClient] = (), *, abandon_record: bool = False) -> None:
    """Erase a user on this device, and their records on the servers of `clouds`.

    Voice data is erased first, regardless of the calls' results. A secret is erased once no store can hold its record.
    """
    if not store.directory.exists():
        return
    with store.lock("cloud"):
        with store.lock("write"):
            try:
                store.refresh()
                credentials = load_all_credentials(store)
            except EnrolmentError as error:
                if not abandon_record:
                    raise EnrolmentError(
                        f"nothing was erased, because the secrets of any stored records cannot be read: {error}. "
                        "To erase the user regardless, pass abandon_record=True or --abandon-record"
                    ) from error
                credentials = []
            created_directory = store.meta.get("created_directory") or read_legacy_marker(store).get("made_folder")
            store.meta["created_directory"] = created_directory
            store.replace_database(partial(replace_credentials, credentials=credentials) if credentials else None)
            for path in list_legacy_files(store):
                path.unlink()
        try:
            _delete_records(store, credentials, clouds)
        except VoicekinError as error:
            if not abandon_record:
                raise CloudError(f"the voice data on this device is erased, but not the record: {error}") from error
        store.replace_database(None)
    for path in store.list_files("voicekin-cloud.lock") + store.list_files("voicekin-write.lock"):
        path.unlink(missing_ok=True)
    if created_directory:
        with suppress(OSError):  # the app has put its own files there
            store.directory.rmdir()


def _execute(store: UserStore, script: str, *topics: Topic) -> None:
    if store.path.exists():
        with store.write(*topics) as database:
            database.executescript(script)


def _delete_records(store: UserStore, credentials: list[RecordCredential], clouds: Sequence[CloudClient]) -> None:
    """Ask each server to delete the records sent to its address, and then the others, in case a store has moved."""
    failures: dict[str, str] = {}
    attempts = [(cloud, credential) for cloud in clouds for credential in credentials]
    for cloud, credential in sorted(attempts, key=lambda attempt: attempt[0].address != attempt[1].address):
        if credential not in credentials:
            continue
        try:
            cloud.delete_record(credential.secret, store_id=credential.store_id)
        except VoicekinError as error:
            failures.setdefault(cloud.address, str(error))
            continue
        if cloud.address == credential.address or not credential.shared:
            credentials = [each for each in credentials if not _is_same_record(each, credential)]
            with store.write() as database:
                replace_credentials(database, credentials)
    if credentials:
        addresses = ", ".join(dict.fromkeys(each.address for each in credentials))
        hint = f"it was sent to {addresses}: forget again with the server that has its store, or abandon the record"
        raise CloudError("; ".join([*failures.values(), hint]))


def _is_same_record(first: RecordCredential, second: RecordCredential) -> bool:
    """Return True if two credentials are for one record, as when one store has several addresses."""
    same_store = bool(first.store_id) and (first.store_id, first.secret) == (second.store_id, second.secret)
    return first == second or same_store
