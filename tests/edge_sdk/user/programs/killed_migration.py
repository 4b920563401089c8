"""Migrates copies of a user's directory, each killed one step later than the last. Prints how many were killed."""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

from edge_sdk.user.migrations import migrate_legacy_files
from edge_sdk.user.store import UserStore

template_directory, work_directory = map(Path, sys.argv[1:])


def migrate_until_killed(directory, last_step):
    """A step is a file's deletion, a commit, or every tenth other SQL statement."""
    steps, statements, connect = itertools.count(), itertools.count(), sqlite3.connect

    def count_step():
        if next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA cache_size = 1")  # writes pages before the commit, as a long migration does
        database.set_trace_callback(lambda text: (text == "COMMIT" or next(statements) % 10 == 0) and count_step())
        return database

    sqlite3.connect = connect_traced
    sys.addaudithook(lambda event, _: event == "os.remove" and count_step())
    migrate_legacy_files(UserStore(directory))
    os._exit(0)


for last_step in itertools.count():
    directory = shutil.copytree(template_directory, work_directory / str(last_step))
    if not (child := os.fork()):
        migrate_until_killed(directory, last_step)
    if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
        assert status == 0
        print(last_step)
        break
