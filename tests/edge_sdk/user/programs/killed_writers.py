"""Kills pairs of writing processes at random moments, checks the user each time, and prints the writes checked."""

import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

from edge_sdk import Recognizer
from tests.support import encode_wav, make_utterances

model_directory, template_directory, work_directory = map(Path, sys.argv[1:])
recognizer, clips = Recognizer(model_directory), list(map(encode_wav, make_utterances(40, duration_s=1)))
random.seed(0)


def write_until_killed(user, indices, pipe_descriptor):
    for index in indices:
        user.enroll(clips[index])
        user.correct(user.score(clips[index]), valence=0.5)
        os.write(pipe_descriptor, bytes([index]))
    signal.pause()


checked_count = 0
for attempt in range(10):
    user = recognizer.user(shutil.copytree(template_directory, work_directory / str(attempt)), history=True)
    read_descriptor, write_descriptor = os.pipe()
    children = []
    for first_index in (0, 1):
        if not (child := os.fork()):
            write_until_killed(user, range(first_index, len(clips), 2), write_descriptor)
        children.append(child)
    os.close(write_descriptor)
    with os.fdopen(read_descriptor, "rb", buffering=0) as pipe:
        acknowledged = pipe.read(1)
        for child in children:
            time.sleep(random.uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
        acknowledged += pipe.read()

    status = user.status()
    assert status.personalized
    for count in status.progress.segments - 6, status.history, status.corrections:
        assert len(acknowledged) <= count <= len(acknowledged) + len(children)
    assert user.enroll([clips[index] for index in acknowledged]).added_seconds == 0
    user.forget()  # no lock is left held
    assert not list(user.folder.glob("*"))
    checked_count += len(acknowledged)
print(checked_count)
