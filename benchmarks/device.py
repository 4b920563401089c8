"""The SDK's cost on one thread, on EmoDB's speech: CPU time relative to openSMILE, size, memory and start-up time.

Run `VOICEKIN_CORPORA=... python -m benchmarks.device`, on Linux. It fails if a target is missed.
With VOICEKIN_RELEASED, a directory that contains format-1/model, that model is timed too.
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np
import soundfile
import soxr
from threadpoolctl import threadpool_limits

from benchmarks.timing import (
    exit_if_missed,
    load_corpus_clips,
    load_opensmile,
    print_heading,
    print_limit_row,
    print_speed_row,
    split_waveform,
    time_interleaved,
)
from cloud_trainer.bundle import Bundle
from cloud_trainer.service import serve
from edge_sdk import CloudClient, Recognizer, Segment
from edge_sdk.audio import read
from edge_sdk.model import DeviceModel, compute_profile
from edge_sdk.types import SAMPLE_RATE, Floats

MIN_SPEED_UP: Final = 8.0
MIN_STREAM_SPEED_UP: Final = 6.0
MAX_LARGE_SLOW_DOWN: Final = 1.5
MAX_CUT_CHANGE: Final = 0.08
MAX_MODEL_MB: Final = 6
MAX_MEMORY_MB: Final = 150
MAX_FIRST_RESULT_MS: Final = 1000
MAX_PERSONALIZE_MS: Final = 10
MAX_IDLE_MS: Final = 1

_LENGTHS_S_AND_COUNTS: Final = (2, 150), (5, 60), (60, 5)
_CUT_SAMPLES: Final = 30 * SAMPLE_RATE // 1000
_COMMAND: Final = sys.executable, "-m", "edge_sdk.cli", "predict", "--csv"
# A child's ru_maxrss starts at its parent's, so the child reads its own peak.
_PEAK_KB: Final = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
from edge_sdk.cli import main
main()
"""
_IDLE_MS: Final = """
import sys, time
from edge_sdk import Recognizer
from edge_sdk.audio import read
stream = Recognizer(sys.argv[1]).stream(sample_rate=16_000)
stream.push(read(sys.argv[2]))
start = time.process_time()
time.sleep(3)
print(1e3 * (time.process_time() - start))
"""
_PEER: Final = """
import opensmile, sys
smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
smile.process_files(sys.argv[1:])
"""
_PEER_COMMAND: Final = sys.executable, "-c", _PEER


def run_command(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=True)


def stream_20_ms_chunks(recognizer: Recognizer, pcm: bytes, sample_rate: int) -> list[Segment]:
    stream, size = recognizer.stream(sample_rate=sample_rate), 2 * sample_rate // 50
    segments = [segment for start in range(0, len(pcm), size) for segment in stream.push(pcm[start : start + size])]
    return segments + stream.flush()


def convert_to_pcm(samples: Floats, sample_rate: int) -> bytes:
    pcm: bytes = (soxr.resample(samples, SAMPLE_RATE, sample_rate).clip(-1, 1) * 32767).astype("<i2").tobytes()
    return pcm


def measure_speed(recognizer: Recognizer, speech: Floats) -> Iterator[bool]:
    """openSMILE always gets the whole clip at 16 kHz, also in the comparison with streams."""
    peer_name, peer = load_opensmile()
    print_heading("voicekin", peer_name)
    calls = [
        lambda forms: peer(forms[0]),
        lambda forms: recognizer.predict(forms[0], sample_rate=SAMPLE_RATE),
        lambda forms: stream_20_ms_chunks(recognizer, forms[1], SAMPLE_RATE),
        lambda forms: stream_20_ms_chunks(recognizer, forms[2], 48_000),
    ]
    for length_s, count in _LENGTHS_S_AND_COUNTS:
        clips = split_waveform(speech, length_s=length_s, count=count)
        forms = [(clip, convert_to_pcm(clip, SAMPLE_RATE), convert_to_pcm(clip, 48_000)) for clip in clips]
        time_interleaved(calls, forms[:1])  # warm up
        _, (peer_s, predict_s, stream_s, resampling_s) = time_interleaved(calls, forms)
        yield print_speed_row(f"CPU ms, predict, {length_s} s", predict_s, peer_s, MIN_SPEED_UP)
        yield print_speed_row(f"CPU ms, stream at 16 kHz, {length_s} s", stream_s, peer_s, MIN_STREAM_SPEED_UP)
        yield print_speed_row(f"CPU ms, stream at 48 kHz, {length_s} s", resampling_s, peer_s, MIN_STREAM_SPEED_UP)


def compare_with_format_1(recognizer: Recognizer, speech: Floats) -> Iterator[bool]:
    if "VOICEKIN_RELEASED" not in os.environ:
        print("\nFormat 1's model was not timed: set VOICEKIN_RELEASED to the directory that contains format-1/model")
        return
    format_1 = Recognizer(Path(os.environ["VOICEKIN_RELEASED"], "format-1", "model"))
    print_heading("voicekin", "format 1")
    yield from measure_predict_speed(recognizer, partial(format_1.predict, sample_rate=SAMPLE_RATE), speech, 1)


def measure_large_speed(speech: Floats) -> Iterator[bool]:
    large, (peer_name, peer) = Recognizer(DeviceModel(*Bundle.load("large").export_device_model())), load_opensmile()
    print_heading("large", peer_name)
    yield from measure_predict_speed(large, peer, speech, 1 / MAX_LARGE_SLOW_DOWN)


def measure_predict_speed(
    recognizer: Recognizer, baseline: Callable[[Floats], object], speech: Floats, min_speed_up: float
) -> Iterator[bool]:
    calls: list[Callable[[Floats], object]] = [partial(recognizer.predict, sample_rate=SAMPLE_RATE), baseline]
    for length_s, count in _LENGTHS_S_AND_COUNTS:
        clips = split_waveform(speech, length_s=length_s, count=count)
        time_interleaved(calls, clips[:1])  # warm up
        _, (ours_s, baseline_s) = time_interleaved(calls, clips)
        yield print_speed_row(f"CPU ms, predict, {length_s} s", ours_s, baseline_s, min_speed_up)


def measure_cut_sensitivity(recognizer: Recognizer) -> float:
    """Return the 95th percentile of the change in valence when a clip's first 30 ms are cut, on unseen speakers."""
    changes = []
    for clip in (*load_corpus_clips("ravdess")[::5], *load_corpus_clips("nemo")[::15]):
        samples = read(clip.file)
        whole, cut = (recognizer.score(samples[start:], sample_rate=SAMPLE_RATE) for start in (0, _CUT_SAMPLES))
        if whole and cut and whole.valence is not None and cut.valence is not None:
            changes.append(abs(whole.valence - cut.valence))
    return float(np.quantile(changes, 0.95))


def measure_command_speed(model: Path, files: Sequence[Path]) -> bool:
    """Time whole processes, including start-up."""

    def get_children_cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    calls = [
        lambda paths: run_command(*_COMMAND, "--model", model, *paths),
        lambda paths: run_command(*_PEER_COMMAND, *paths),
    ]
    _, (ours_s, peer_s) = time_interleaved(calls, [files], clock=get_children_cpu_s)
    return print_speed_row(f"CPU ms, command, {len(files)} files of 5 s", ours_s, peer_s, MIN_SPEED_UP)


def measure_peak_memory_mb(model: Path, speech: Floats, file: Path) -> float:
    with soundfile.SoundFile(file, "w", SAMPLE_RATE, 1) as sound:
        while (missing := 3 * 3600 * SAMPLE_RATE - sound.tell()) > 0:
            sound.write(speech[:missing].clip(-1, 1))
    return int(run_command(sys.executable, "-c", _PEAK_KB, "predict", "--model", model, file).stderr) * 1024 / 1e6


def measure_personalize_ms(recognizer: Recognizer, cloud: CloudClient, speech: Floats, directory: Path) -> float:
    """Return the median time of `personalize` minus that of its RPC."""
    user, clips = recognizer.user(directory, rolling=True), split_waveform(speech, length_s=60, count=19)
    user.enroll(clips[:4], sample_rate=SAMPLE_RATE, vouch=True)
    projection, bundle_id = recognizer.model.projection, recognizer.model.manifest.bundle_id
    features = np.array([segment.features for segment in user.predict(clips[0], sample_rate=SAMPLE_RATE)])
    profile = compute_profile(projection, projection.project(features).coordinates, np.ones(len(features), np.float32))
    calls = [lambda client: client.personalize(profile, bundle_id), user.personalize]
    extras_s = []
    for clip in clips[4:]:
        user.enroll(clip, sample_rate=SAMPLE_RATE, vouch=True)
        _, (bare_s, whole_s) = time_interleaved(calls, [cloud], clock=time.perf_counter)
        extras_s.append(whole_s - bare_s)
    return 1e3 * statistics.median(extras_s)


def measure_all(cloud: CloudClient, work_directory: Path) -> Iterator[bool]:
    speech = np.concatenate([read(clip.file) for clip in load_corpus_clips("emodb")])
    recognizer = Recognizer(model := cloud.download_model(work_directory / "model"))
    files = [work_directory / f"{index}.wav" for index in range(200)]
    for file, clip in zip(files, split_waveform(speech, length_s=5, count=len(files)), strict=True):
        soundfile.write(file, clip.clip(-1, 1), SAMPLE_RATE)
    yield from measure_speed(recognizer, speech)
    yield measure_command_speed(model, files)
    yield from compare_with_format_1(recognizer, speech)
    yield from measure_large_speed(speech)

    print_heading("voicekin", "limit")
    change = measure_cut_sensitivity(recognizer)
    yield print_limit_row("Valence change by a cut of 30 ms, 95th pct.", change, MAX_CUT_CHANGE, ".3f")
    yield print_limit_row("Device model, MB", sum(file.stat().st_size for file in model.iterdir()) / 1e6, MAX_MODEL_MB)
    _, (first_s,) = time_interleaved(
        [partial(run_command, *_COMMAND, "--model", model)], files[:5], clock=time.perf_counter
    )
    yield print_limit_row("Start to exit, command on one clip, ms", 1e3 * first_s, MAX_FIRST_RESULT_MS)
    idle_ms = float(run_command(sys.executable, "-c", _IDLE_MS, model, files[0]).stdout)
    yield print_limit_row("CPU ms, a stream left idle for 3 s", idle_ms, MAX_IDLE_MS)
    extra_ms = measure_personalize_ms(recognizer, cloud, speech, work_directory / "user")
    yield print_limit_row("personalize beyond its round trip, ms", extra_ms, MAX_PERSONALIZE_MS)
    yield print_limit_row(
        "Peak MB, a 3-hour file", measure_peak_memory_mb(model, speech, work_directory / "long.wav"), MAX_MEMORY_MB
    )


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for the child processes
    with (
        TemporaryDirectory() as work_directory,
        serve() as server,
        CloudClient(server.address) as cloud,
        threadpool_limits(1),
    ):
        exit_if_missed(measure_all(cloud, Path(work_directory)))


if __name__ == "__main__":
    main()
