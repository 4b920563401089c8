"""The store's schema, and the differences between its SQLite and PostgreSQL backends."""

import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from edge_sdk.errors import VoicekinError

SCHEMA_VERSION: Final = 1

_TIMEOUT_S: Final = 10
_TABLES: Final = sql.MetaData()
_SCHEMA: Final = sql.Table("voicekin_schema", _TABLES, sql.Column("version", sql.Integer, nullable=False))
RECORDS: Final = sql.Table(
    "voicekin_records",
    _TABLES,
    sql.Column("key", sql.LargeBinary, primary_key=True),
    sql.Column("space_id", sql.Text, nullable=False),
    sql.Column("bundle_id", sql.Text),  # before the large columns, so that a filter need not read past them
    sql.Column("profile", sql.LargeBinary, nullable=False),
    sql.Column("weights", sql.LargeBinary),
)
# PostgreSQL's planner statistics would otherwise keep sampled values after their records are deleted.
_DISABLE_STATISTICS: Final = ", ".join(f"ALTER {name} SET STATISTICS 0" for name in ("key", "profile", "weights"))
sql.event.listen(
    RECORDS,
    "after_create",
    sql.DDL(f"ALTER TABLE %(table)s {_DISABLE_STATISTICS}").execute_if(dialect="postgresql"),  # type: ignore[no-untyped-call]
)
_IDENTITY: Final = sql.Table("voicekin_identity", _TABLES, sql.Column("store_id", sql.Text, nullable=False))
DELETIONS: Final = sql.Table("voicekin_deletions", _TABLES, sql.Column("digest", sql.LargeBinary, primary_key=True))
"""The hash of each deleted record's key, so that a retried deletion is confirmed again."""


class StoreError(VoicekinError):
    """The store cannot be opened, read or written."""


@dataclass(frozen=True)
class Backend:
    create_engine: Callable[[sql.URL, bool], sql.Engine]
    """Takes the URL, and whether a missing database may be created."""
    insert: Callable[[sql.Table], sqlite.Insert | postgresql.Insert]
    lock_statement: str
    """Serializes table creation among processes that start concurrently."""
    scrub: Callable[[sql.Connection], bool] | None = None
    """Erases deleted rows from the database files. Returns False immediately if another connection is reading them."""


def _create_sqlite_engine(url: sql.URL, create: bool) -> sql.Engine:
    if not url.database or url.database == ":memory:":
        raise StoreError("a SQLite store is a file, as in sqlite:///users.db")
    if not Path(url.database).exists():
        if not create:
            raise StoreError(f"there is no store at {Path(url.database).absolute()}")
        Path(url.database).touch(0o600)
    # SQLite allows one writer. Queueing for a single connection is faster than polling for the database lock.
    engine = sql.create_engine(
        url, hide_parameters=True, pool_size=1, max_overflow=0, connect_args={"timeout": _TIMEOUT_S}
    )

    @sql.event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        if create:  # the mode is persistent, and without `create` the file may be another program's
            connection.executescript("PRAGMA journal_mode=WAL")

    return engine


def _truncate_sqlite_wal(connection: sql.Connection) -> bool:
    connection.exec_driver_sql("PRAGMA busy_timeout=0").close()  # a waiting checkpoint blocks all writers
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={_TIMEOUT_S * 1000}").close()


def _create_postgresql_engine(url: sql.URL, create: bool) -> sql.Engine:
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": str(_TIMEOUT_S), **url.query})
    try:
        return sql.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=8, max_overflow=0)
    except ImportError as error:
        raise StoreError("a PostgreSQL store needs `pip install 'voicekin[postgres]'`") from error


BACKENDS: Final = {
    "sqlite": Backend(_create_sqlite_engine, sqlite.insert, "BEGIN IMMEDIATE", _truncate_sqlite_wal),
    "postgresql": Backend(
        _create_postgresql_engine, postgresql.insert, "SELECT pg_advisory_xact_lock(hashtext('voicekin'))"
    ),
}


def open_engine(url: str, *, create: bool) -> tuple[sql.Engine, Backend]:
    try:
        parsed = sql.make_url(url)
        backend = BACKENDS[parsed.get_backend_name()]
        return backend.create_engine(parsed, create), backend
    except sql.exc.ArgumentError, ValueError, KeyError:
        raise StoreError("a store's URL is sqlite:///FILE or postgresql://USER@HOST/DATABASE") from None
    except OSError as error:
        raise StoreError(f"cannot create the store {error.filename}: {error.strerror}") from error


def prepare_schema(connection: sql.Connection, backend: Backend, *, create: bool) -> str:
    """Create the tables, or check the version of existing ones. Return the store's id."""
    connection.exec_driver_sql(backend.lock_statement)
    if not create and not sql.inspect(connection).has_table(_SCHEMA.name):
        raise StoreError(f"the database {connection.engine.url.database} contains no voicekin store")
    _SCHEMA.create(connection, checkfirst=True)
    version = connection.scalar(sql.select(_SCHEMA.c.version))
    if version is None:
        RECORDS.create(connection)
        connection.execute(_SCHEMA.insert().values(version=SCHEMA_VERSION))
    elif version != SCHEMA_VERSION:
        raise StoreError(f"the store's schema is version {version}, and this voicekin reads {SCHEMA_VERSION}")
    _TABLES.create_all(connection, [_IDENTITY, DELETIONS])  # absent from stores of format 1
    store_id: str | None = connection.scalar(sql.select(_IDENTITY.c.store_id))
    if store_id is None:
        store_id = secrets.token_hex(16)
        connection.execute(_IDENTITY.insert().values(store_id=store_id))
    return store_id
