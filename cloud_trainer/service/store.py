"""The record store: the profile and latest fitted weights of each user who opts in."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Final, Self

import sqlalchemy as sql

from cloud_trainer.service.database import DELETIONS, RECORDS, StoreError, open_engine, prepare_schema

MAX_RECORD_BYTES: Final = 6000
"""The size limit of a profile plus its weights, which keeps a user under 8 KB with the database's overhead."""

_SCRUB_TIMEOUT_S: Final = 1.0
_SCRUB_RETRY_INTERVAL_S: Final = 0.02


class StoreInUseError(StoreError):
    """A record was deleted, but its bytes remain in the database files until a concurrent reader finishes."""


def derive_record_key(secret: bytes) -> bytes:
    """Return the record key for `secret`. It has 256 random bits, so an unsalted hash is sufficient."""
    return hashlib.sha256(secret).digest()


@dataclass(frozen=True)
class Record:
    """One user's stored data. Exceeding `MAX_RECORD_BYTES` raises `StoreError`."""

    key: bytes
    space_id: str
    profile: bytes = field(repr=False)
    bundle_id: str | None = None
    """The bundle that the weights were fitted for."""
    weights: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if (size := len(self.profile) + len(self.weights or b"")) > MAX_RECORD_BYTES:
            raise StoreError(f"the profile and weights take {size} bytes, over the limit of {MAX_RECORD_BYTES}")


class Store:
    """Records in a SQLite or PostgreSQL database. It is thread-safe, and writes are durable when they return.

    Args:
        url: sqlite:///FILE or postgresql://USER@HOST/DATABASE.
        create: Whether to create the store if it does not exist.

    Raises:
        StoreError: The database cannot be opened, or has another schema version. Every method can raise it too.
    """

    def __init__(self, url: str, *, create: bool = True) -> None:
        self._engine, self._backend = open_engine(url, create=create)
        self._scrubber, self._closing = ThreadPoolExecutor(1, "voicekin-scrub"), threading.Event()
        insert = self._backend.insert(RECORDS)
        self._upsert = insert.on_conflict_do_update(
            index_elements=[RECORDS.c.key], set_={c.name: c for c in insert.excluded if c.name != "key"}
        )
        try:
            with self._begin_transaction() as connection:
                self.id = prepare_schema(connection, self._backend, create=create)
                """A random id that identifies this store at every address and replica."""
        except StoreError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.set()
        self._scrubber.shutdown()
        self._engine.dispose()

    def put(self, *records: Record) -> None:
        """Insert `records`, replacing any with the same keys."""
        if records:
            with self._begin_transaction() as connection:
                connection.execute(self._upsert, [vars(record) for record in _sort_by_key(records)])

    def get(self, key: bytes) -> Record | None:
        """Return the record with `key`, or None."""
        return next(iter(self._select_records(RECORDS.select().where(RECORDS.c.key == key))), None)

    def delete(self, key: bytes) -> bool:
        """Delete the record with `key`. Return True if this store has or ever had it.

        Raises `StoreInUseError` while a reader, such as a backup, pins the record's bytes in a SQLite file. They are
        erased as soon as that reader finishes.
        """
        digest = _hash_key(key)
        with self._begin_transaction() as connection:
            if connection.execute(RECORDS.delete().where(RECORDS.c.key == key)).rowcount:
                connection.execute(self._backend.insert(DELETIONS).values(digest=digest).on_conflict_do_nothing())
            elif not connection.execute(DELETIONS.select().where(DELETIONS.c.digest == digest)).first():
                return False
        if self._backend.scrub is None:
            return True
        with suppress(TimeoutError):
            if self._scrubber.submit(self._retry_scrub, self._backend.scrub).result(_SCRUB_TIMEOUT_S):
                return True
        raise StoreInUseError("a reader of the store, such as a backup, keeps the record in its files: try again later")

    def filter_deleted(self, keys: Iterable[bytes]) -> list[bytes]:
        """Return the `keys` whose records were deleted from this store and not stored again."""
        with self._begin_transaction() as connection:
            digests = set(connection.scalars(DELETIONS.select()))
        return [key for key in keys if _hash_key(key) in digests and self.get(key) is None]

    def count_records(self, space_id: str | None = None) -> int:
        """Return the number of records with `space_id`, or of all records."""
        query = sql.select(sql.func.count()).select_from(RECORDS)
        if space_id is not None:
            query = query.where(RECORDS.c.space_id == space_id)
        with self._begin_transaction() as connection:
            return connection.execute(query).scalar_one()

    def iter_pages(self, space_id: str, *, size: int = 1000) -> Iterator[list[Record]]:
        """Yield the records with `space_id` in key order. No transaction is held between pages."""
        query = RECORDS.select().where(RECORDS.c.space_id == space_id).order_by(RECORDS.c.key).limit(size)
        last_key = b""
        while page := self._select_records(query.where(RECORDS.c.key > last_key)):
            last_key = page[-1].key
            yield page

    def save_weights(self, bundle_id: str, updates: Iterable[tuple[Record, bytes]]) -> int:
        """Write the weights of `updates` in one transaction, and return the number of records updated.

        A record that was deleted or got a new profile since it was read is skipped.
        """
        records = [Record(old.key, old.space_id, old.profile, bundle_id, weights) for old, weights in updates]
        if not records:
            return 0
        unchanged = (RECORDS.c[name] == sql.bindparam(f"_{name}") for name in ("key", "space_id", "profile"))
        update = RECORDS.update().where(*unchanged).values(bundle_id=bundle_id, weights=sql.bindparam("_weights"))
        rows = [
            {"_key": each.key, "_space_id": each.space_id, "_profile": each.profile, "_weights": each.weights}
            for each in _sort_by_key(records)
        ]
        with self._begin_transaction() as connection:
            return connection.execute(update, rows).rowcount

    def _retry_scrub(self, scrub: Callable[[sql.Connection], bool]) -> bool:
        """Retry `scrub` until no reader blocks it. Return False if the store is closed first."""
        while True:
            with self._begin_transaction() as connection:
                if scrub(connection):
                    return True
            if self._closing.wait(_SCRUB_RETRY_INTERVAL_S):
                return False

    def _select_records(self, query: sql.Executable) -> list[Record]:
        with self._begin_transaction() as connection:
            return [Record(**row) for row in connection.execute(query).mappings()]

    @contextmanager
    def _begin_transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]  # later lines can contain row values
            raise StoreError(f"the store failed: {cause}") from None


def _hash_key(key: bytes) -> bytes:
    """Return the tombstone for `key`. Storing the key itself would link it to the head file that a batch exported."""
    return hashlib.sha256(key).digest()


def _sort_by_key(records: Iterable[Record]) -> list[Record]:
    """Sort stably by key, so that all transactions lock rows in the same order and cannot deadlock."""
    return sorted(records, key=lambda record: record.key)
