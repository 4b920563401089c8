"""The TypeScript SDK's speed in Chromium and in Node, on one thread, and its agreement with the Python SDK.

Run `make typescript`, then `VOICEKIN_CORPORA=... python -m benchmarks.web` on an idle machine with `chromium` on PATH.
It fails if a target is missed.
"""

import base64
import json
import runpy
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, Final

import numpy as np
import soundfile
import soxr
from playwright.sync_api import Browser, BrowserContext, Page, sync_playwright

from benchmarks.timing import (
    exit_if_missed,
    load_corpus_clips,
    load_opensmile,
    print_heading,
    print_limit_row,
    print_speed_row,
    sample_clips,
    split_waveform,
    time_interleaved,
)
from cloud_trainer.service import serve
from edge_sdk import Recognizer
from edge_sdk.audio import read
from edge_sdk.types import SAMPLE_RATE, SCALES, Floats

MIN_SPEED_UP: Final = 1.0
MAX_FIRST_RESULT_MS: Final = 2000
MAX_NODE_SLOWDOWN: Final = 2.0
MAX_SCORE_DIFFERENCE: Final = 0.05

_ROOT: Final = Path(__file__).parents[1]
_LENGTHS_S_AND_COUNTS: Final = (5, 30), (2, 40), (60, 2)
_WARM_UP_S: Final = 60
_REPEAT_COUNT: Final = 5
_FORMATS: Final = {"8000.wav": None, "44100.wav": None, "44100.mp3": None, "48000.ogg": "OPUS"}
_NODE_PROGRAM: Final = """
import { createRecognizer } from "voicekin";
const recognizer = await createRecognizer();
for (const file of process.argv.slice(1)) {
  const start = process.cpuUsage();
  const segments = await recognizer.predict(file);
  const { user, system } = process.cpuUsage(start);
  console.log(JSON.stringify({ segments, cpu_s: (user + system) / 1e6 }));
}
"""
_SETUP_SCRIPT: Final = """async () => {
  window.recognizer = await voicekin.createRecognizer();
  window.decodeSamples = (text) => new Float32Array(Uint8Array.fromBase64(text).buffer);
  window.timeCall = async (call) => {
    const start = performance.now();
    await call();
    return (performance.now() - start) / 1000;
  };
}"""
_LOAD_CLIPS_SCRIPT: Final = "(clips) => void (window.clips = clips.map((rates) => rates.map(decodeSamples)))"
_PREDICT_SCRIPT: Final = "async (index) => (await recognizer.predict(clips[index][0], { sampleRate: 16_000 })).length"
_STREAM_SCRIPT: Final = """async (index) => {
  const [samples, stream] = [clips[index][1], await recognizer.stream({ sampleRate: 48_000 })];
  for (let start = 0; start < samples.length; start += 4096) await stream.push(samples.slice(start, start + 4096));
  await stream.flush();
}"""
_USER_SCRIPT: Final = """async ([text, url]) => {
  const [samples, rate, times] = [decodeSamples(text), { sampleRate: 16_000 }, {}];
  const user = await recognizer.user("benchmark", { history: true });
  let segments;
  times["enroll, 300 s"] = await timeCall(() => user.enroll(samples, { ...rate, vouch: true }));
  times["personalize"] = await timeCall(() => user.personalize(new voicekin.CloudClient(url), { early: true }));
  times["predict with history, 300 s"] = await timeCall(async () => (segments = await user.predict(samples, rate)));
  times["correct, mean of 50"] = await timeCall(async () => {
    for (const segment of segments.slice(0, 50)) await user.correct(segment, { valence: 0 });
  }) / 50;
  times["trend of those 300 s"] = await timeCall(() => user.trend());
  times["forget"] = await timeCall(() => user.forget());
  return times;
}"""


@contextmanager
def serve_directory(directory: Path) -> Iterator[str]:
    """Serve `directory` as `make journal` does, and yield its origin."""
    with runpy.run_path(str(_ROOT / "examples" / "journal" / "run.py"))["Site"](0, directory) as site:
        Thread(target=site.serve_forever).start()
        try:
            yield site.origin
        finally:
            site.shutdown()


def encode_samples(samples: Any) -> str:
    return base64.b64encode(samples.astype("<f4").tobytes()).decode()


def print_time(label: str, seconds: float) -> None:
    """Print a time that has no target, in milliseconds."""
    print(f"{label:<44}{1e3 * seconds:>12.1f}", flush=True)


def predict_in_node(files: Sequence[Path]) -> list[Any]:
    """Return the segments and the CPU time of each of `files`, from one new process."""
    output = subprocess.check_output(["node", "--eval", _NODE_PROGRAM, *files], cwd=_ROOT)
    return [json.loads(line) for line in output.splitlines()]


def measure_node(directory: Path) -> Iterator[bool]:
    """Compare Node with Python: the first `predict` of the sample voice, and scores on 20 clips of nEMO."""
    recognizer, sample = Recognizer(), _ROOT / "examples" / "sample_voice.ogg"
    calls = [lambda _: len(recognizer.predict(sample)), lambda _: predict_in_node([sample])[0]["cpu_s"]]
    (_, node_times_s), (python_s, _) = time_interleaved(calls, range(_REPEAT_COUNT))
    node_s = statistics.mean(node_times_s)
    print_heading("Node", "limit")
    yield print_limit_row(f"CPU / Python's, sample ({node_s:.2f} s)", node_s / python_s, MAX_NODE_SLOWDOWN, ".2f")
    speech = np.concatenate([np.pad(read(clip.file), 4_000) for clip in sample_clips(load_corpus_clips("nemo"), 20)])
    files = [directory / name for name in _FORMATS]
    for file in files:
        soundfile.write(file, soxr.resample(speech, SAMPLE_RATE, int(file.stem)), int(file.stem), _FORMATS[file.name])
    for file, result in zip(files, predict_in_node(files), strict=True):
        actual = np.array([[segment[scale] for scale in SCALES] for segment in result["segments"]])
        expected = np.array([[getattr(segment, scale) for scale in SCALES] for segment in recognizer.predict(file)])
        difference = np.abs(actual - expected).max() if actual.shape == expected.shape else np.inf
        yield print_limit_row(f"max difference from Python, {file.name}", difference, MAX_SCORE_DIFFERENCE, ".3f")


def measure_scoring(browser: Browser, page: Page, speech: Floats) -> Iterator[bool]:
    """Chromium's time is that of the renderer process, including worker messages, compilation and GC."""
    session = browser.new_browser_cdp_session()

    def get_cpu_s() -> float:
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return time.process_time() + float(sum(each["cpuTime"] for each in processes if each["type"] == "renderer"))

    peer_name, run_peer = load_opensmile()
    print_heading("Chromium", peer_name)
    for length_s, count in _LENGTHS_S_AND_COUNTS:
        clips = split_waveform(speech, length_s=length_s, count=count)
        page.evaluate(
            _LOAD_CLIPS_SCRIPT, [[encode_samples(clip), encode_samples(soxr.resample(clip, 1, 3))] for clip in clips]
        )
        calls = [
            lambda clip: run_peer(clip[1]),
            lambda clip: page.evaluate(_PREDICT_SCRIPT, clip[0]),
            lambda clip: page.evaluate(_STREAM_SCRIPT, clip[0]),
        ]
        time_interleaved(calls, list(enumerate(clips))[: _WARM_UP_S // length_s])
        _, (peer_s, predict_s, stream_s) = time_interleaved(calls, list(enumerate(clips)), clock=get_cpu_s)
        yield print_speed_row(f"CPU ms, predict, {length_s} s", predict_s, peer_s, MIN_SPEED_UP)
        print_time(f"CPU ms, stream at 48 kHz, {length_s} s", stream_s)


def measure_user_calls(page: Page, speech: Floats, origin: str) -> None:
    print_heading("Chromium", "")
    with serve(web_port=0, web_origins=[origin]) as server:
        times = page.evaluate(_USER_SCRIPT, [encode_samples(speech[: 300 * SAMPLE_RATE]), server.web_url])
    for label, seconds in times.items():
        print_time(f"ms, {label}", seconds)


def measure_first_result(context: BrowserContext, speech: Floats, directory: Path) -> bool:
    """Time the journal from a reload with a warm cache until it displays the first segment of a 5 s file."""
    times_ms = []
    with serve_directory(_ROOT / "examples" / "journal" / "dist") as origin, context.new_page() as page:
        page.goto(origin)
        page.get_by_text("I agree").click()
        page.wait_for_function("navigator.serviceWorker.controller")
        for index, clip in enumerate(split_waveform(speech, length_s=5, count=_REPEAT_COUNT)):
            soundfile.write(file := directory / f"{index}.wav", clip, SAMPLE_RATE)
            page.goto("about:blank")
            page.goto(origin)
            page.get_by_label("Add a recording").set_input_files(file)
            displayed_at = page.wait_for_function("document.querySelector('.sentence') && performance.now()")
            times_ms.append(displayed_at.json_value())
            page.get_by_label("Delete memo").click(trial=True)  # enabled once the memo is stored
    print_heading("journal", "limit")
    return print_limit_row("ms, warm load to first result", statistics.median(times_ms), MAX_FIRST_RESULT_MS, ".0f")


def run_benchmarks() -> Iterator[bool]:
    chromium = shutil.which("chromium") or sys.exit("this benchmark needs chromium on PATH")
    speech = np.concatenate([read(clip.file) for clip in load_corpus_clips("emodb")[:200]])
    with TemporaryDirectory() as name, sync_playwright() as playwright:
        directory = Path(name)
        yield from measure_node(directory)
        for script in "event-loop.js", "history.js":
            subprocess.run(["node", _ROOT / "benchmarks" / script], check=True)
        build = "npx", "vite", "build", "sdks/typescript/test/page", "--logLevel", "error", "--outDir", name
        subprocess.run(build, cwd=_ROOT, check=True)
        with playwright.chromium.launch(executable_path=chromium) as browser, serve_directory(directory) as origin:
            page = browser.new_page()
            page.goto(origin)
            page.evaluate(_SETUP_SCRIPT)
            yield from measure_scoring(browser, page, speech)
            measure_user_calls(page, speech, origin)
        # A browser profile on disk caches compiled code between loads, as a user's does.
        with playwright.chromium.launch_persistent_context(directory / "profile", executable_path=chromium) as context:
            yield measure_first_result(context, speech, directory)


if __name__ == "__main__":
    exit_if_missed(run_benchmarks())
