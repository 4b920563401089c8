"""A user's SQLite database. A connection lasts for one transaction, so threads and processes can share the file."""

import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any, Final, Literal

from filelock import FileLock

from edge_sdk.atomic import PARTIAL_SUFFIX, write_atomically
from edge_sdk.errors import EnrolmentError

FORMAT_VERSION: Final = 3
DATABASE_NAME: Final = "voicekin-user.sqlite"

type Topic = Literal["speaker", "corrections", "heads"]
"""A group of tables that scoring caches. Each has a revision in `meta`, which changes when the tables do."""

_BUSY_TIMEOUT_S: Final = 60
_LOCK_POLL_INTERVAL_S: Final = 0.002
_SEGMENT_KEY: Final = "id INTEGER PRIMARY KEY REFERENCES segments ON DELETE CASCADE"
_SEGMENT_COLUMNS: Final = "hash INTEGER, encoder_id TEXT, duration_s REAL, embedding BLOB"
# `hash` identifies a segment in every table. Vectors are stored as their encoder produced them, and mapped on reading.
_SCHEMA: Final = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE recordings (id INTEGER PRIMARY KEY, encoder_id TEXT, space_id TEXT, feature_type TEXT);
CREATE TABLE segments (
    id INTEGER PRIMARY KEY, recording_id INTEGER, hash INTEGER UNIQUE, time REAL, day INTEGER, start_s REAL,
    duration_s REAL, channel INTEGER, is_user INTEGER, excluded_since REAL, scores BLOB, embedding BLOB
);
CREATE INDEX segments_by_duration ON segments (duration_s, start_s);
CREATE INDEX excluded_segments ON segments (excluded_since) WHERE excluded_since IS NOT NULL;
CREATE TABLE features ({_SEGMENT_KEY}, features BLOB);
CREATE TABLE coordinates ({_SEGMENT_KEY}, coordinates BLOB);
CREATE TABLE fingerprints ({_SEGMENT_KEY}, fingerprint BLOB);
CREATE TABLE enrolment (
    id INTEGER PRIMARY KEY, {_SEGMENT_COLUMNS}, features BLOB, fingerprint BLOB, vouched INTEGER, uploaded INTEGER
);
CREATE TABLE enrolled_hashes (id INTEGER PRIMARY KEY, hash INTEGER UNIQUE);
CREATE TABLE centroids (id INTEGER PRIMARY KEY, encoder_id TEXT, duration_s REAL, embedding BLOB);
CREATE TABLE labels (id INTEGER PRIMARY KEY, {_SEGMENT_COLUMNS}, is_user INTEGER, UNIQUE (hash));
CREATE TABLE corrections (id INTEGER PRIMARY KEY, {_SEGMENT_COLUMNS}, features BLOB, scores BLOB);
CREATE TABLE heads (bundle_id TEXT, onnx BLOB, upload_id TEXT);
CREATE TABLE profiles (space_id TEXT, profile BLOB);
CREATE TABLE credentials (address TEXT, secret BLOB, store_id TEXT, acknowledged INTEGER, shared INTEGER);
PRAGMA user_version = {FORMAT_VERSION}
"""


class ForgottenError(EnrolmentError):
    """The user was forgotten after the call or stream began."""


class CorruptStoreError(EnrolmentError):
    """The database file is corrupt."""


class UserStore:
    """The database and lock files in a user's directory. I/O failures raise `EnrolmentError`."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self.path = self.directory / DATABASE_NAME
        self.meta: dict[str, Any] = {}
        """The `meta` table as of the last `refresh` or write."""
        self._refresh_lock = Lock()
        self._locks: dict[tuple[int, str], FileLock] = {}
        self._created_directory = False
        if any(self.list_files("voicekin-record-*")):
            raise EnrolmentError(
                f"{self.directory} holds a user of the TypeScript SDK, which Python can neither read nor erase: "
                "use that SDK, whose user.forget() erases it"
            )
        with suppress(CorruptStoreError):  # scoring and `forget` work without the database
            self.refresh()

    def list_files(self, pattern: str) -> list[Path]:
        with self._wrap_errors(), suppress(FileNotFoundError):
            return sorted(path for path in self.directory.iterdir() if path.match(pattern))
        return []

    def refresh(self) -> None:
        """Reload `meta`, and with it the revisions that invalidate each `CachedValue`."""
        with self._refresh_lock:
            self.meta = dict(self.query("SELECT key, value FROM meta"))

    def query(self, statement: str, *parameters: object) -> list[Any]:
        """Return the rows of a SELECT statement. A user without a database has no rows."""
        with self.read() as database:
            return database.execute(statement, parameters).fetchall() if database else []

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection | None]:
        """Yield a read transaction, or None if there is no database."""
        with self._wrap_errors():
            if not self.path.exists():
                yield None
                return
            with closing(self._connect()) as database:
                database.execute("BEGIN")
                yield database if self._read_version(database) else None

    @contextmanager
    def write(self, *topics: Topic, lease: WriteLease | None = None) -> Iterator[sqlite3.Connection]:
        """Yield a write transaction that changes `topics`. The database is created if necessary.

        Call `query` only before the first change: a large transaction blocks other connections, such as that one.

        Raises:
            ForgottenError: The user was forgotten after `lease` was acquired.
        """
        if lease:
            lease.acquire()
            if not self.path.exists():  # locking would recreate the directory
                lease.check()
        with self.lock("write"):
            if lease:
                lease.check()
            else:
                self.refresh()
            if not self.path.exists():  # closing a descriptor of an open database would release SQLite's locks
                self.path.touch(0o600)
            with closing(self._connect()) as database:
                database.executescript("PRAGMA page_size = 8192; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
                database.execute("BEGIN IMMEDIATE")
                if not self._read_version(database):
                    _create_schema(database)
                if "generation" not in self.meta:
                    set_meta(database, generation=create_id())
                if self._created_directory and not self.meta.get("created_directory"):
                    set_meta(database, created_directory=True)
                yield database
                set_meta(database, **{topic: create_id() for topic in topics})
                database.execute("COMMIT")
            self.refresh()

    @contextmanager
    def lock(self, name: Literal["cloud", "write"]) -> Iterator[None]:
        """Hold a reentrant inter-process lock, creating the directory if necessary. Take "cloud" before "write".

        "cloud" is held during calls to a server, so that a slow server does not block a stream that writes.
        """
        with self._wrap_errors():
            if not self.path.exists() and not self.list_files("*"):  # one with the app's files keeps its mode
                self._created_directory |= not self.directory.exists()
                self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.directory.chmod(0o700)
            if (key := (os.getpid(), name)) not in self._locks:  # a forked child cannot use its parent's
                self._locks.setdefault(key, FileLock(self.directory / f"voicekin-{name}.lock", mode=0o600))
            with self._locks[key].acquire(poll_interval=_LOCK_POLL_INTERVAL_S):
                yield

    def replace_database(self, populate: Callable[[sqlite3.Connection], None] | None) -> None:
        """Replace the database with a new one that `populate` fills, or delete it if `populate` is None.

        Unlike deleting rows, this needs no rollback journal, so it also works on a full disk or a corrupt file.
        """
        with self.lock("write"):
            for path in self.list_files(f"{DATABASE_NAME}-journal") + self.list_files(f".*{PARTIAL_SUFFIX}"):
                path.unlink()
            if populate is None:
                self.path.unlink(missing_ok=True)
            else:
                with closing(sqlite3.connect(":memory:", autocommit=True)) as database:
                    _create_schema(database)
                    set_meta(database, created_directory=self.meta.get("created_directory"))
                    populate(database)
                    write_atomically(self.path, database.serialize(), private=True)
            self.refresh()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self.path.as_uri()}?mode=rw", timeout=_BUSY_TIMEOUT_S, uri=True, autocommit=True)

    def _read_version(self, database: sqlite3.Connection) -> int:
        """Return the format version, which is 0 until the first transaction has been committed."""
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise EnrolmentError(f"{self.path} has format {version}, and this voicekin reads {FORMAT_VERSION}: upgrade")
        return version

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise EnrolmentError(f"cannot use {self.directory} as a user's directory: {cause}") from error
        except sqlite3.OperationalError as error:
            raise EnrolmentError(f"cannot use {self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise CorruptStoreError(f"{self.path} is corrupt ({error}): restore it from a backup") from error


class WriteLease:
    """Prevents a call or a stream that is in progress, in any process, from recreating a forgotten user.

    The lease is valid while the database has the random `generation` that it had when the lease was acquired.
    """

    def __init__(self, store: UserStore, *, refresh: bool = True) -> None:
        self._store = store
        if refresh:
            with suppress(EnrolmentError):  # reported by the first write
                store.refresh()
        self._generation = store.meta.get("generation")

    def acquire(self) -> None:
        """Create the database if there was none when the lease was created."""
        if self._generation is None:
            with self._store.lock("write"):
                with self._store.write():
                    pass
                self._generation = self._store.meta["generation"]

    def check(self) -> None:
        self._store.refresh()
        if self._store.meta.get("generation") != self._generation:
            raise ForgottenError(f"the user in {self._store.directory} was forgotten while this call was in progress")


class CachedValue[Value]:
    """The result of `load`, which is called again once `store.meta` shows a new revision of any of `topics`."""

    def __init__(self, store: UserStore, load: Callable[[], Value], *topics: Topic) -> None:
        self._store, self._load, self._topics = store, load, topics
        self._entry: tuple[list[str | None], Value] | None = None

    def get(self) -> Value:
        revisions, entry = [self._store.meta.get(topic) for topic in self._topics], self._entry
        if entry is None or entry[0] != revisions:
            entry = self._entry = revisions, self._load()
        return entry[1]


def create_id() -> str:
    return secrets.token_hex(8)


def set_meta(database: sqlite3.Connection, **values: object) -> None:
    database.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", values.items())


def insert_row(database: sqlite3.Connection, table: str, **values: object) -> int | None:
    """Insert a row and return its id, or return None if it conflicts with a unique column."""
    statement = f"INSERT OR IGNORE INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
    cursor = database.execute(statement, list(values.values()))
    return cursor.lastrowid if cursor.rowcount else None


def _create_schema(database: sqlite3.Connection) -> None:
    database.executescript(_SCHEMA)
