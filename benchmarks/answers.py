"""The accuracy of `is_user` and `sounds_upset` on single clips, and the cost of a user and of scoring a directory.

Run `VOICEKIN_CORPORA=... python -m benchmarks.answers [accuracy] [cost] [directory]`, on Linux with two idle cores.
It fails if a target is missed.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

from benchmarks.timing import (
    exit_if_missed,
    get_corpus_directory,
    load_corpus_clips,
    print_heading,
    print_limit_row,
    split_waveform,
    time_interleaved,
)
from cloud_trainer.bundle import Bundle
from cloud_trainer.corpora import read_manifests
from cloud_trainer.evaluation import Plan, evaluate, write_up
from cloud_trainer.evaluation.report import to_json
from cloud_trainer.service import serve
from edge_sdk import CloudClient, Recognizer
from edge_sdk.audio import read, read_tracks
from edge_sdk.pipeline import encode_segments
from edge_sdk.types import SAMPLE_RATE, Floats

MINIMA: Final = {
    "Own clips accepted": ("voices", "own clips", {}, 0.95),
    "The same in the worst emotion": ("voices", "in the worst mood", {}, 0.90),
    "The user in a crowded enrolment": ("voices", "crowded enrolment", {}, 0.85),
    "Angry clips that sound upset": ("answers", "upset", {"emotion": "angry"}, 0.70),
}
"""Each figure's table and column in the report of `evaluate`, the cells that select its rows, and its target."""
MAXIMA: Final = {
    "Other speakers accepted": ("voices", "other speakers", {}, 0.20),
    "Everyday speech accepted": ("voices", "unlabelled speech", {}, 0.01),
    "Neutral clips that sound upset": ("answers", "upset", {"emotion": "neutral"}, 0.03),
}
MAX_ADDED_COST: Final = 0.05
MAX_HISTORY_MS: Final = 5.0
"""Each call locks the store and commits, however short its audio. On a short clip that exceeds `MAX_ADDED_COST`."""
MIN_DIRECTORY_SPEED_UP: Final = 1.7
MAX_DIRECTORY_MEMORY_GROWTH: Final = 1.15

_PRINT_PEAK_KB: Final = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
from edge_sdk.cli import main
main()
"""


def check_accuracy(_: Path) -> Iterator[bool]:
    corpora = read_manifests(list(map(get_corpus_directory, ("nemo", "ravdess"))))
    everyday = read_manifests([get_corpus_directory("everyday-test")], rated=False)
    result = evaluate(corpora, Bundle.load(), Plan(controls={}, conditions={}), unlabelled=everyday)
    tables = json.loads(to_json(write_up(result)))["tables"]
    print_heading("fraction", "target")
    for label, (table, column, cells, target) in (MINIMA | MAXIMA).items():
        for row in (each for each in tables[table] if cells.items() <= each.items()):
            yield print_limit_row(f"{label}, {row['corpus']}", row[column], target, ".3f", is_minimum=label in MINIMA)


@cache
def load_speaker_waveform() -> Floats:
    clips = load_corpus_clips("nemo")
    return np.concatenate([read(clip.file) for clip in clips if clip.speaker == clips[0].speaker])


def check_cost(work_directory: Path) -> Iterator[bool]:
    """Compare the CPU time of `predict` with that of computing only the three scores."""
    recognizer, waveform = Recognizer(), load_speaker_waveform()
    model, user = recognizer.model, recognizer.user(work_directory / "user")
    user.enroll(waveform[-300 * SAMPLE_RATE :], sample_rate=SAMPLE_RATE, vouch=True)
    with serve() as server, CloudClient(server.address) as cloud:
        user.personalize(cloud, early=True)

    def compute_scores(samples: Floats) -> list[Floats]:
        segments = encode_segments(model, read_tracks(samples, sample_rate=SAMPLE_RATE))
        return [model.head(model.projection.project(each.features[None])) for each in segments]

    scorers = recognizer, user, recognizer.user(user.folder, history=True)
    calls: list[Callable[[Floats], object]] = [
        compute_scores,
        *(partial(each.predict, sample_rate=SAMPLE_RATE) for each in scorers),
    ]
    print_heading("added", "limit")
    for length_s, count in (2, 400), (5, 160), (60, 12):
        clips, seconds = split_waveform(waveform, length_s=length_s, count=count), np.zeros(len(calls))
        time_interleaved(calls, [waveform[-length_s * SAMPLE_RATE :]])  # warm up
        user.clear_history()  # or the clips would be skipped as copies
        for rotation in range(len(calls)):  # the call that follows the history's write finds the caches cold
            order = np.roll(np.arange(len(calls)), rotation)[:: -1 if rotation % 2 else 1]
            seconds[order] += time_interleaved([calls[index] for index in order], clips[rotation :: len(calls)])[1]
        bare_s, recognizer_s, user_s, history_s = seconds / len(calls)
        for name, total_s in ("a recognizer", recognizer_s), ("a user", user_s):
            yield print_limit_row(f"predict, {length_s} s, {name}", total_s / bare_s - 1, MAX_ADDED_COST, ".1%")
        limit_ms = max(MAX_HISTORY_MS, 1e3 * MAX_ADDED_COST * bare_s)
        yield print_limit_row(
            f"  its history, ms ({(history_s - user_s) / bare_s:.0%})", 1e3 * (history_s - user_s), limit_ms
        )


def measure_peak_memory_mb(*arguments: object) -> float:
    """Run `voicekin` with `arguments`, and return its peak resident memory."""
    command = [sys.executable, "-c", _PRINT_PEAK_KB, *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, check=True).stderr.split()[-1]) * 1024 / 1e6


def check_directory(work_directory: Path) -> Iterator[bool]:
    (directory := work_directory / "calls").mkdir()
    for index, clip in enumerate(split_waveform(load_speaker_waveform(), length_s=5, count=200)):
        soundfile.write(directory / f"{index}.wav", clip.clip(-1, 1), SAMPLE_RATE)
    predict = partial(measure_peak_memory_mb, "predict", "--csv", "--workers")
    runs = [partial(predict, worker_count, *[directory] * 9) for worker_count in (1, 2)]
    (_, (peak_mb,)), (serial_s, parallel_s) = time_interleaved(runs, [directory], clock=time.perf_counter)
    print_heading("measured", "target")
    label = f"2,000 files, speed-up of two cores ({parallel_s:.0f} s)"
    yield print_limit_row(label, serial_s / parallel_s, MIN_DIRECTORY_SPEED_UP, ".2f", is_minimum=True)
    label = f"Their peak memory ({peak_mb:.0f} MB) over that of 200"
    yield print_limit_row(label, peak_mb / predict(2, directory), MAX_DIRECTORY_MEMORY_GROWTH, ".2f")


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for the child processes
    checks = {"accuracy": check_accuracy, "cost": check_cost, "directory": check_directory}
    names = [name for name in checks if name in sys.argv] or checks
    with TemporaryDirectory() as work_directory, threadpool_limits(1):
        exit_if_missed(met for name in names for met in checks[name](Path(work_directory)))


if __name__ == "__main__":
    main()
