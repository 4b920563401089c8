"""Shared benchmark code: corpora, openSMILE as a baseline, interleaved timing, and a table of targets."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from cloud_trainer.corpora import Clip, read_manifests
from edge_sdk.types import SAMPLE_RATE, Floats


def get_corpus_directory(name: str) -> Path:
    if "VOICEKIN_CORPORA" not in os.environ:
        sys.exit(f"set VOICEKIN_CORPORA to the directory that contains {name}")
    return Path(os.environ["VOICEKIN_CORPORA"]) / name


def load_corpus_clips(name: str, *, rated: bool = True) -> Sequence[Clip]:
    (corpus,) = read_manifests([get_corpus_directory(name)], rated=rated)
    return corpus.clips


def sample_clips(clips: Sequence[Clip], count: int) -> list[Clip]:
    """Return up to `count` of `clips`, in a seeded random order."""
    return [clips[index] for index in np.random.default_rng(0).permutation(len(clips))[:count].tolist()]


def split_waveform(speech: Floats, *, length_s: int, count: int) -> list[Floats]:
    """Return the first `count` excerpts of `length_s` seconds from 16 kHz `speech`."""
    return np.split(speech[: count * length_s * SAMPLE_RATE], count)


def load_opensmile() -> tuple[str, Callable[[Floats], Floats]]:
    """Return openSMILE's name and version, and a function that extracts ComParE 2016 from a 16 kHz clip."""
    import opensmile  # only some benchmarks need it

    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    return f"openSMILE {opensmile.__version__}", lambda samples: smile(samples, SAMPLE_RATE).ravel()


def time_interleaved[Input, Output](
    calls: Sequence[Callable[[Input], Output]],
    inputs: Sequence[Input],
    *,
    clock: Callable[[], float] = time.process_time,
) -> tuple[list[list[Output]], list[float]]:
    """Return each call's outputs and mean seconds per input. The calls alternate, so that system load affects all."""
    outputs: list[list[Output]] = [[] for _ in calls]
    seconds = [0.0] * len(calls)
    for item in inputs:
        for index, call in enumerate(calls):
            start = clock()
            outputs[index].append(call(item))
            seconds[index] += (clock() - start) / len(inputs)
    return outputs, seconds


def print_heading(first: str, second: str) -> None:
    print(f"\n{first:>56}{second:>18}")


def print_row(label: str, first: str, second: str, met: bool) -> bool:
    print(f"{label:<44}{first:>12}{second:>18}  {'ok' if met else 'MISSED'}", flush=True)
    return met


def print_limit_row(label: str, value: float, limit: float, spec: str = ".1f", *, is_minimum: bool = False) -> bool:
    return print_row(label, format(value, spec), format(limit, spec), value >= limit if is_minimum else value <= limit)


def print_speed_row(label: str, ours_s: float, peer_s: float, min_speed_up: float) -> bool:
    speed_up = peer_s / ours_s
    return print_row(
        f"{label} ({speed_up:.1f}x)", f"{1e3 * ours_s:.1f}", f"{1e3 * peer_s:.1f}", speed_up >= min_speed_up
    )


def exit_if_missed(met: Iterable[bool]) -> None:
    """Consume `met`, then exit with an error if any target was missed."""
    if missed := sum(not each for each in met):
        sys.exit(f"targets missed: {missed}")
