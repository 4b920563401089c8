"""The bytes of a deleted record in PostgreSQL's files. These tests need a superuser, and wal_recycle=off."""

import secrets
import subprocess
from importlib.resources import files

import pytest
import sqlalchemy as sql

from cloud_trainer.service.store import Record, Store
from tests.support.polling import wait_until

FIND_FILES = """
SELECT path FROM (
    SELECT directory || '/' || name AS path
    FROM unnest(ARRAY['pg_wal', 'base/' || (SELECT oid FROM pg_database WHERE datname = current_database())]) directory,
        pg_ls_dir(directory) name
) paths
WHERE CASE WHEN NOT (pg_stat_file(path, true)).isdir
    THEN position(:content IN pg_read_binary_file(path, 0, 1 << 24, true)) > 0 END
"""


@pytest.fixture
def connection(postgres_url):
    engine = sql.create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def make_records():
    return [
        Record(secrets.token_bytes(32), "space", secrets.token_bytes(900), "bundle", secrets.token_bytes(2200))
        for _ in range(3)
    ]


def test_planner_statistics_contain_no_profile(postgres_url, connection):
    with Store(postgres_url) as store:
        store.put(*make_records())
    connection.exec_driver_sql("ANALYZE voicekin_records")
    columns = connection.exec_driver_sql("SELECT attname FROM pg_stats WHERE schemaname = current_schema()").scalars()
    assert set(columns) == {"space_id", "bundle_id"}


def test_scrub_script_erases_a_deleted_record_from_all_files(postgres_url, connection):
    if connection.exec_driver_sql("SHOW wal_recycle").scalar() != "off":
        pytest.skip("needs a PostgreSQL server with wal_recycle=off")
    deleted, *kept = records = make_records()

    def find_directories(content):
        return {path.split("/")[0] for path in connection.scalars(sql.text(FIND_FILES), {"content": content[100:132]})}

    def scrub_and_check():  # a concurrent test's open transaction can pin the dead row during one run
        script = files("cloud_trainer.service") / "scrub.sql"
        subprocess.run(["psql", "--set", "ON_ERROR_STOP=1", "--file", script, postgres_url], check=True)
        return not find_directories(deleted.profile) | find_directories(deleted.weights)

    with Store(postgres_url) as store:
        # Stores that predate the statistics setting have sampled profiles.
        connection.exec_driver_sql("ALTER TABLE voicekin_records ALTER profile SET STATISTICS 100")
        store.put(*records)
        connection.exec_driver_sql("ANALYZE voicekin_records")
        connection.exec_driver_sql("CHECKPOINT")
        assert store.delete(deleted.key)
        assert "base" in find_directories(deleted.profile)
        wait_until(scrub_and_check)
        assert [store.get(record.key) for record in kept] == kept
