"""The servers that may hold a user's profile, and the secret that identifies the record on each."""

import secrets
import sqlite3
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Final

from edge_sdk.errors import EnrolmentError
from edge_sdk.user.store import UserStore, insert_row

if TYPE_CHECKING:
    from edge_sdk.cloud import CloudClient

_SECRET_BYTES: Final = 32


@dataclass(frozen=True)
class RecordCredential:
    """Records that a profile was sent, or is about to be sent, to one store at one address."""

    address: str
    secret: bytes = field(repr=False)
    """Different for each store, so that no store can confirm a deletion on behalf of another."""
    store_id: str = ""
    """Empty if migrated from format 1, which recorded only the address."""
    acknowledged: bool = True
    """False until the server has confirmed that it stored the profile. It may have stored it regardless."""
    shared: bool = False
    """True if format 1 sent the same secret to other addresses. Only `address` can then confirm the deletion."""


def load_credentials(store: UserStore) -> list[RecordCredential]:
    """Return the credentials, with the most recently used one last."""
    rows = store.query("SELECT address, secret, store_id, acknowledged, shared FROM credentials ORDER BY rowid")
    return [RecordCredential(*row) for row in rows]


def require_credentials(store: UserStore) -> list[RecordCredential]:
    if not (credentials := load_credentials(store)):
        raise EnrolmentError("this user has no stored record: personalize with store=True or --store first")
    return credentials


def replace_credentials(database: sqlite3.Connection, credentials: Iterable[RecordCredential]) -> None:
    database.execute("DELETE FROM credentials")
    for credential in credentials:
        insert_row(database, "credentials", **asdict(credential))


def prepare_credential(store: UserStore, cloud: CloudClient) -> RecordCredential:
    """Return the credential for the store of `cloud`. It is saved first, so that no record can outlive its secret.

    The server is asked for its store's id beforehand, so a wrong address or a server without a store is not recorded.
    The caller holds the cloud lock.
    """
    credentials, store_id = load_credentials(store), cloud.describe_store().store_id
    for index, each in enumerate(credentials):
        if each.address == cloud.address and (
            each.store_id == store_id or cloud.describe_store(each.secret).holds_record
        ):
            credential = replace(credentials.pop(index), store_id=store_id)
            break
    else:
        new = RecordCredential(cloud.address, secrets.token_bytes(_SECRET_BYTES), store_id)
        existing = next((each for each in credentials if each.store_id == store_id), new)
        credential = replace(existing, address=cloud.address, acknowledged=False)
    with store.write() as database:
        replace_credentials(database, [*credentials, credential])
    return credential


def acknowledge_credential(database: sqlite3.Connection, credential: RecordCredential) -> None:
    key = credential.address, credential.secret
    database.execute("UPDATE credentials SET acknowledged = TRUE WHERE address = ? AND secret = ?", key)


def select_secret(store: UserStore, cloud: CloudClient) -> bytes:
    """Return the secret for the store of `cloud`, or else for its address, or else the most recently used one."""
    credentials = require_credentials(store)[::-1]
    if len({each.secret for each in credentials}) == 1:
        return credentials[0].secret
    store_id = cloud.describe_store().store_id
    return max(credentials, key=lambda each: (each.store_id == store_id, each.address == cloud.address)).secret
