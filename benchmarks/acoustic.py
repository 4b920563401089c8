"""The ComParE-style front end against openSMILE's ComParE 2016 on EmoDB: recall, speed and scaling with duration.

Run `VOICEKIN_CORPORA=... python -m benchmarks.acoustic`. It fails if a target is missed.
"""

import tracemalloc
from collections.abc import Sequence
from typing import Final

import numpy as np
from sklearn.metrics import recall_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.timing import (
    exit_if_missed,
    load_corpus_clips,
    load_opensmile,
    print_heading,
    print_row,
    print_speed_row,
    split_waveform,
    time_interleaved,
)
from cloud_trainer.corpora import Clip
from edge_sdk.acoustic import compare_features
from edge_sdk.audio import read
from edge_sdk.types import SAMPLE_RATE, Floats

MAX_RECALL_GAP: Final = 0.02
MIN_SPEED_UP: Final = 2.0
MAX_GROWTH: Final = 1.5  # of the cost of one second of audio, from a clip of 1 minute to one of 10


def measure_recall(features: Floats, clips: Sequence[Clip]) -> float:
    """Return the unweighted average recall of an RBF SVM with default settings, in leave-one-speaker-out validation."""
    emotions, speakers = [clip.emotion for clip in clips], [clip.speaker for clip in clips]
    model = make_pipeline(StandardScaler(), SVC())
    predicted = cross_val_predict(model, features, emotions, groups=speakers, cv=LeaveOneGroupOut())
    return float(recall_score(emotions, predicted, average="macro"))


def measure_cost_per_second(samples: Floats) -> tuple[float, float]:
    """Return the CPU milliseconds and peak megabytes per second of `samples`."""
    _, (cpu_s,) = time_interleaved([compare_features], [samples] * 2)
    tracemalloc.start()
    compare_features(samples)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    seconds = len(samples) / SAMPLE_RATE
    return 1e3 * cpu_s / seconds, peak_bytes / 1e6 / seconds


def main() -> None:
    clips = load_corpus_clips("emodb")
    audio = [read(clip.file) for clip in clips]
    speech = np.concatenate(audio)
    peer_name, peer_features = load_opensmile()
    extractors = compare_features, peer_features

    with threadpool_limits(1):
        time_interleaved(extractors, audio[:3])  # warm up
        features, seconds = time_interleaved(extractors, audio)
        ours, peer = (measure_recall(np.array(table), clips) for table in features)
        print_heading("voicekin", peer_name)
        targets_met = [
            print_row("Unweighted average recall", f"{ours:.1%}", f"{peer:.1%}", ours >= peer - MAX_RECALL_GAP)
        ]
        targets_met.append(print_speed_row("CPU ms, an EmoDB clip", seconds[0], seconds[1], MIN_SPEED_UP))
        for length_s, count in ((2, 40), (5, 20), (60, 3)):
            _, seconds = time_interleaved(extractors, split_waveform(speech, length_s=length_s, count=count))
            targets_met.append(print_speed_row(f"CPU ms, {length_s} s", seconds[0], seconds[1], MIN_SPEED_UP))

        print_heading("1 minute", "10 minutes")
        costs = (measure_cost_per_second(speech[: length_s * SAMPLE_RATE]) for length_s in (60, 600))
        for unit, short, long in zip(("CPU ms", "Peak MB"), *costs, strict=True):
            targets_met.append(
                print_row(f"{unit} per second of audio", f"{short:.2f}", f"{long:.2f}", long <= MAX_GROWTH * short)
            )
    exit_if_missed(targets_met)


if __name__ == "__main__":
    main()
