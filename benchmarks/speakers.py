"""Speaker identification, speaker changes, interim readings and echo rejection: their accuracy and CPU cost.

Run `VOICEKIN_CORPORA=... python -m benchmarks.speakers`. It fails if a target is missed.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import click
import numpy as np

from benchmarks.conversations import add_noise_floor, create_groups, create_pairs, encode_clips, load_speech
from benchmarks.timing import (
    exit_if_missed,
    get_corpus_directory,
    load_corpus_clips,
    print_heading,
    print_limit_row,
    sample_clips,
    time_interleaved,
)
from cloud_trainer.metrics import compute_ccc
from edge_sdk import DEFAULT_MODEL, Recognizer, Segment, summarise
from edge_sdk.audio import find_recordings, read
from edge_sdk.model import DeviceModel, load_model_directory
from edge_sdk.types import SAMPLE_RATE, SCALES, Floats

MIN_MEMBERS_NAMED: Final = 0.9
MAX_GUESTS_NAMED: Final = 0.1
MAX_CALIBRATION_ERROR: Final = 0.1
MAX_REPLIES_MERGED: Final = 0.2
MAX_FALSE_SPLITS: Final = 0.05
MAX_CCC_LOSS: Final = 0.01
MAX_FIRST_READING_S: Final = 1.0
MAX_CHANNEL_ERROR: Final = 0.1
MAX_GROUP_COST: Final = 1.15
MAX_SPEAKER_CHANGE_COST: Final = 1.15
MAX_INTERIM_CORE_FRACTION: Final = 0.03

_CLIP_COUNT: Final = 300
_PAIR_COUNT: Final = 150


def load_without_speaker_changes(model: Path) -> Recognizer:
    manifest, files = load_model_directory(model, "device model")
    outputs = {
        file: tuple(name for name in names if name != "voice_frames") for file, names in manifest.outputs.items()
    }
    return Recognizer(DeviceModel(replace(manifest, outputs=outputs), files))


def measure_groups(recognizer: Recognizer, corpus: str, guest_corpus: str, directory: Path) -> Iterator[bool]:
    emotional = encode_clips(
        recognizer, [clip for clip in load_corpus_clips(corpus) if clip.emotion != "neutral"], _CLIP_COUNT
    )
    guests = encode_clips(recognizer, load_corpus_clips(guest_corpus, rated=False), _CLIP_COUNT // 2)
    member_trials: list[tuple[str | None, Segment]] = []
    guest_trials: list[tuple[str | None, Segment]] = []
    for group in create_groups(recognizer, corpus, directory):
        member_segments = [(clip.speaker, segment) for clip, segment in emotional if clip.speaker in group.members]
        member_trials += [(name, rescored) for name, segment in member_segments if (rescored := group.pool([segment]))]
        guest_trials += [(None, rescored) for _, segment in guests if (rescored := group.pool([segment]))]
    member_accuracy, guest_accuracy = (
        np.mean([each.speaker == expected for expected, each in trials]) for trials in (member_trials, guest_trials)
    )
    yield print_limit_row("Groups of 3: member named", member_accuracy, MIN_MEMBERS_NAMED, ".1%", is_minimum=True)
    yield print_limit_row("Groups of 3: guest named", 1 - guest_accuracy, MAX_GUESTS_NAMED, ".1%")
    trials = member_trials + guest_trials[:: 4 * len(guest_trials) // len(member_trials)]  # about a fifth are guests
    probabilities, is_correct = np.array(
        [(each.speaker_probability, each.speaker == expected) for expected, each in trials], float
    ).T
    bin_errors, _ = np.histogram(probabilities, bins=10, range=(0, 1), weights=probabilities - is_correct)
    yield print_limit_row(
        "Expected calibration error", np.abs(bin_errors).sum() / len(trials), MAX_CALIBRATION_ERROR, ".3f"
    )


def measure_speaker_changes(recognizer: Recognizer, baseline: Recognizer, corpus: str) -> Iterator[bool]:
    predict = partial(recognizer.predict, sample_rate=SAMPLE_RATE)
    replies, monologues = (create_pairs(recognizer, corpus, _PAIR_COUNT, same_speaker=same) for same in (False, True))
    merged = np.mean([pair.is_merged_in(predict(pair.samples)) for pair in replies])
    yield print_limit_row("Replies that share a segment", merged, MAX_REPLIES_MERGED, ".1%")

    clips = sample_clips(load_corpus_clips(corpus), _CLIP_COUNT)
    calls = [predict, partial(baseline.predict, sample_rate=SAMPLE_RATE)]
    clip_results, _ = time_interleaved(calls, [read(clip.file) for clip in clips])
    pair_results, _ = time_interleaved(calls, [pair.samples for pair in monologues])
    for name, (split, unsplit) in ("one clip", clip_results), ("two clips", pair_results):
        is_split = [
            segment not in actual for actual, expected in zip(split, unsplit, strict=True) for segment in expected
        ]
        yield print_limit_row(f"One speaker's segments split, {name}", np.mean(is_split), MAX_FALSE_SPLITS, ".1%")
    indices = [index for index, (split, unsplit) in enumerate(zip(*clip_results, strict=True)) if split and unsplit]
    labels = np.array([clips[index].labels for index in indices])
    split_ccc, unsplit_ccc = (
        compute_ccc(
            np.array([[getattr(recognizer.pool(results[index]), scale) for scale in SCALES] for index in indices]),
            labels,
        )
        for results in clip_results
    )
    yield print_limit_row("Largest loss of CCC by splitting", max(unsplit_ccc - split_ccc), MAX_CCC_LOSS, ".3f")


def measure_echo(recognizer: Recognizer, corpus: str) -> Iterator[bool]:
    turns = [load_speech(recognizer, clip) for clip in sample_clips(load_corpus_clips(corpus), 40)]
    clean = np.vstack(
        [
            np.outer(np.pad(turn, (4_000, 4_000)), np.eye(2, dtype=np.float32)[index % 2])
            for index, turn in enumerate(turns)
        ]
    )
    clean = add_noise_floor(np.pad(clean, ((0, SAMPLE_RATE), (0, 0))))
    expected_s = np.array([summarise(recognizer.predict(track, sample_rate=SAMPLE_RATE)).seconds for track in clean.T])
    for gain_db, delay_ms in (-20, 350), (-20, 800), (-3, 3), (-8, 0):
        call = clean + np.roll(clean[:, ::-1], delay_ms * SAMPLE_RATE // 1000, axis=0) * np.float32(
            10 ** (gain_db / 20)
        )
        segments = recognizer.predict(call, sample_rate=SAMPLE_RATE, channel="each")
        actual_s = [summarise(each for each in segments if each.channel == channel).seconds for channel in (0, 1)]
        error = np.abs(actual_s / expected_s - 1).max()
        yield print_limit_row(f"Channel's seconds, echo {gain_db} dB, {delay_ms} ms", error, MAX_CHANNEL_ERROR, ".1%")


def stream_20_ms_chunks(
    recognizer: Recognizer, interval_s: float | None, samples: Floats
) -> list[tuple[float, Segment]]:
    """Push 20 ms chunks, and return each segment with the stream's time at which it was returned."""
    stream = recognizer.stream(sample_rate=SAMPLE_RATE, interim_interval_s=interval_s)
    chunks = np.split(samples, range(SAMPLE_RATE // 50, len(samples), SAMPLE_RATE // 50))
    return [(stream.seconds_heard, segment) for chunk in chunks for segment in stream.push(chunk)]


def measure_costs(
    recognizer: Recognizer, baseline: Recognizer, guest_corpus: str, meetings: Path, directory: Path
) -> Iterator[bool]:
    clips = [read(clip.file) for clip in sample_clips(load_corpus_clips(guest_corpus, rated=False), 60)]
    monologues = [
        add_noise_floor(np.concatenate([np.pad(clip, 6_000) for clip in clips[start::6]])) for start in range(6)
    ]
    stream_calls = [partial(stream_20_ms_chunks, recognizer, interval_s) for interval_s in (0.5, None)]
    (results, _), (interim_s, plain_s) = time_interleaved(stream_calls, monologues)
    latencies_s = [
        min(time_s for time_s, each in readings if each.start < final.end and each.end > final.start) - final.start
        for readings in results
        for _, final in readings
        if final.is_final
    ]
    yield print_limit_row(
        "First reading, s, 95th percentile", np.quantile(latencies_s, 0.95), MAX_FIRST_READING_S, ".2f"
    )
    core_fraction = (interim_s - plain_s) / np.mean([len(each) / SAMPLE_RATE for each in monologues])
    yield print_limit_row("Interim readings every 0.5 s, of a core", core_fraction, MAX_INTERIM_CORE_FRACTION, ".1%")

    calls = [partial(scorer.predict, sample_rate=SAMPLE_RATE) for scorer in (recognizer, baseline)]
    for name, inputs in (
        ("one speaker", clips),
        ("meetings", [read(file, end_s=30) for file in find_recordings(meetings)]),
    ):
        _, (split_s, unsplit_s) = time_interleaved(calls, inputs)
        yield print_limit_row(f"CPU with speaker changes, {name}", split_s / unsplit_s, MAX_SPEAKER_CHANGE_COST, ".2f")

    group = next(create_groups(recognizer, "nemo", directory, size=5))
    name, user = next(iter(group.members.items()))
    target_clips = sample_clips([clip for clip in load_corpus_clips("nemo") if clip.speaker == name], 100)
    calls = [partial(scorer.predict, sample_rate=SAMPLE_RATE) for scorer in (group, user)]
    _, (group_s, user_s) = time_interleaved(calls, [read(clip.file) for clip in target_clips])
    yield print_limit_row("CPU of a group of 5 over one user", group_s / user_s, MAX_GROUP_COST, ".2f")


@click.command(help=__doc__)
@click.option("--model", type=Path, default=DEFAULT_MODEL)
@click.option("--development", is_flag=True, help="Use no test data.")
def main(model: Path, development: bool) -> None:
    recognizer, baseline = Recognizer(model), load_without_speaker_changes(model)
    guest_corpus = "development/everyday" if development else "everyday-test"
    meetings = get_corpus_directory("development/conversation" if development else "conversation")
    met: list[bool] = []
    with TemporaryDirectory() as directory:
        for corpus in ["nemo"] if development else ["nemo", "ravdess"]:
            print_heading(corpus, "limit")
            met += measure_groups(recognizer, corpus, guest_corpus, Path(directory))
            met += measure_speaker_changes(recognizer, baseline, corpus)
            met += measure_echo(recognizer, corpus)
        print_heading("voicekin", "limit")
        met += measure_costs(recognizer, baseline, guest_corpus, meetings, Path(directory))
    exit_if_missed(met)


if __name__ == "__main__":
    main()
