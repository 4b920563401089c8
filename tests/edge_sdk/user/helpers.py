"""Shorthands for the tests of users. All audio is 16 kHz arrays."""

import sqlite3
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from unittest.mock import patch

import numpy as np

from edge_sdk.user.store import UserStore
from tests.support import SAMPLE_RATE, concatenate_clips

MONDAY = datetime(2026, 3, 2, 9)


def enroll(user, clips, **options):
    return user.enroll(clips, sample_rate=SAMPLE_RATE, **options)


def score(scorer, clip):
    return scorer.score(clip, sample_rate=SAMPLE_RATE)


def record_memo(user, clips, day=0, **options):
    """Score `clips` as one recording, made `day` days after `MONDAY`."""
    return user.predict(concatenate_clips(clips), sample_rate=SAMPLE_RATE, at=MONDAY + timedelta(days=day), **options)


def push_clips(stream, clips):
    return stream.push(concatenate_clips(clips)) + stream.flush()


def get_scores(segments):
    return np.array([(each.valence, each.arousal, each.dominance) for each in segments]).reshape(-1, 3)


def get_reasons(progress):
    return [skipped.reason for skipped in progress.skipped]


def get_daily_counts(user):
    """Return the number of counted segments by days since `MONDAY`."""
    return {(day - MONDAY.date()).days: summary.segments for day, summary in user.trend().items()}


def get_database_path(user):
    return user.folder / "voicekin-user.sqlite"


def is_on_disk(user, segment):
    """Return True if any file of `user` contains the features of `segment`."""
    content = b"".join(path.read_bytes() for path in user.folder.iterdir())
    return any(segment.features.astype(dtype).tobytes() in content for dtype in ("<f2", "<f4"))


def execute_sql(user, statement, *parameters):
    with closing(sqlite3.connect(get_database_path(user))) as database, database:
        return database.execute(statement, parameters).fetchall()


@contextmanager
def simulate_full_disk():
    """Make SQLite fail every commit with its error for a full disk."""

    class FullDiskConnection(sqlite3.Connection):
        def execute(self, statement, *parameters):
            if statement == "COMMIT":
                raise sqlite3.OperationalError("database or disk is full")
            return super().execute(statement, *parameters)

    def connect(store):
        return sqlite3.connect(store.path, autocommit=True, factory=FullDiskConnection)

    with patch.object(UserStore, "_connect", connect):
        yield
