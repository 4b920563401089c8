"""The gain from a few labels with the starter bundle, through `adapt` and through `user.correct`, on one thread.

A figure is the personal model's CCC on part B. A correction's time is wall-clock, with its write to disk.
Run `VOICEKIN_CORPORA=... python -m benchmarks.labels`. It fails if a target is missed.
"""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.timing import (
    exit_if_missed,
    get_corpus_directory,
    print_heading,
    print_limit_row,
    print_row,
    print_speed_row,
    time_interleaved,
)
from cloud_trainer.bundle import Bundle
from cloud_trainer.corpora import Corpus, read_manifests
from cloud_trainer.evaluation import Harness, Speaker, load_speakers, personal
from cloud_trainer.features import load_dataset
from cloud_trainer.metrics import Float64Array, compute_ccc_and_pearson, compute_moments
from cloud_trainer.service import serve
from cloud_trainer.training.adaptation import adapt_bundle
from edge_sdk import CloudClient, Recognizer, User
from edge_sdk.audio import read
from edge_sdk.model import DeviceModel
from edge_sdk.types import SAMPLE_RATE, SCALES
from edge_sdk.user.corrections import MAX_CORRECTIONS

MIN_ADAPT_GAIN: Final = 0.08
MAX_ADAPT_S: Final = 10
MIN_CORRECTIONS_GAIN: Final = 0.12
MAX_CHANGED_EMOTIONS: Final = 0.03

_CORPORA: Final = ("ravdess", "nemo")
_DRAWS: Final = 5
_CORRECTIONS: Final = 20


def check_gains(title: str, results: dict[str, Float64Array], target: float) -> Iterator[bool]:
    """Each corpus's results have shape (draws, before and after, CCC and r, scales)."""
    print(f"\n{title}, as CCC (r)", end="")
    print_heading("before", "after")
    for corpus, draws in results.items():
        for scale, (before, after) in zip(SCALES, np.moveaxis(draws.mean(axis=0), -1, 0), strict=True):
            first, second = (f"{ccc:.3f} ({r:.2f})" for ccc, r in (before, after))
            yield print_row(f"{corpus}, {scale}", first, second, after[0] >= before[0])
    gain = np.mean([draws[:, 1, 0] - draws[:, 0, 0] for draws in results.values()])
    yield print_row("Mean gain, and its target", f"{gain:+.3f}", f"{target:+.3f}", bool(gain >= target))


def measure_adaptation(starter: Bundle, corpus: Corpus, speakers: Sequence[Speaker]) -> tuple[Float64Array, float]:
    """Two speakers are labelled, and the CCC is pooled over the others. Also return the longest time."""

    def compute_agreement(bundle: Bundle, test_speakers: Sequence[Speaker]) -> tuple[Float64Array, Float64Array]:
        return compute_ccc_and_pearson(
            np.sum([outcome.moments[:, 0] for outcome in personal(Harness(bundle, test_speakers))], axis=0)
        )

    results, seconds = [], []
    for pair in random.Random(0).sample(list(combinations([each.name for each in speakers], 2)), _DRAWS):
        labelled = replace(corpus, clips=tuple(clip for clip in corpus.clips if clip.speaker in pair))
        start = time.process_time()
        adapted = adapt_bundle(starter, load_dataset([labelled], starter.encoder)).bundle
        seconds.append(time.process_time() - start)
        others = [speaker for speaker in speakers if speaker.name not in pair]
        results.append([compute_agreement(starter, others), compute_agreement(adapted, others)])
    return np.array(results), max(seconds)


def measure_corrections(user: User, speaker: Speaker, cloud: CloudClient) -> Float64Array:
    """One personalized user corrects random clips of part A. Return the moments of each draw, before and after."""
    rng, speech_clips = random.Random(speaker.name), [clip for clip, each in speaker.enrolment if each.has_speech]
    user.enroll([clip.file for clip in rng.sample(speech_clips, len(speech_clips))])
    user.personalize(cloud, early=True)

    def score_test_clips() -> Float64Array:
        """Return the moments on part B, from cached features instead of encoding the clips for each draw."""
        scores = [
            user._run_head(each.pooled, None, 0).scores[0].clip(-1, 1) if each.has_speech else np.zeros(len(SCALES))
            for _, each in speaker.test
        ]
        return compute_moments(scores, [clip.labels for clip, _ in speaker.test])

    before, results = score_test_clips(), []
    for _ in range(_DRAWS):
        for clip in rng.sample(speech_clips, _CORRECTIONS):
            if segment := user.score(clip.file):
                user.correct(segment, valence=clip.labels[0], arousal=clip.labels[1], dominance=clip.labels[2])
        results.append([before, score_test_clips()])
        user.clear_corrections()
    return np.array(results)


def check_single_correction(user: User, speakers: Sequence[Speaker]) -> bool:
    """One of a speaker's 32 clips is corrected to a random emotion. Count the other clips whose emotion changes."""
    rng, changes = random.Random(0), list[bool]()
    for speaker in speakers:
        clips = rng.sample([clip for clip, each in speaker.enrolment + speaker.test if each.has_speech], 32)
        segments = [segment for clip in clips if (segment := user.score(clip.file))]
        for corrected in segments[:_DRAWS]:
            user.correct(corrected, emotion=rng.choice(user.model.manifest.emotion_labels))
            changes += (user._rescore(each).emotion != each.emotion for each in segments if each is not corrected)
            user.clear_corrections()
    print_heading("changed", "limit")
    return print_limit_row("Other clips' emotions after one correction", fmean(changes), MAX_CHANGED_EMOTIONS, ".1%")


def check_correction_times(user: User, speaker: Speaker) -> Iterator[bool]:
    """A user's first corrections, and then those of a user who is at the limit. The audio is already decoded."""
    clips = [read(clip.file) for clip, each in speaker.test if each.has_speech][: MAX_CORRECTIONS + _CORRECTIONS]
    pairs = [(samples, user.score(samples, sample_rate=SAMPLE_RATE)) for samples in clips]
    calls = lambda pair: user.correct(pair[1], valence=0.5), lambda pair: user.score(pair[0], sample_rate=SAMPLE_RATE)
    first, _, last = (
        time_interleaved(calls, part, clock=time.perf_counter)[1]
        for part in (pairs[:_CORRECTIONS], pairs[_CORRECTIONS:MAX_CORRECTIONS], pairs[MAX_CORRECTIONS:])
    )
    print(f"\nThe clips last {np.mean([len(samples) for samples in clips]) / SAMPLE_RATE:.1f} s on average.")
    print_heading("correct", "score")
    yield print_speed_row(f"The first {_CORRECTIONS} corrections, ms", first[0], first[1], 1)
    yield print_speed_row(f"With {MAX_CORRECTIONS} stored, ms", last[0], last[1], 1)


def check_adaptation(starter: Bundle, speakers: dict[Corpus, list[Speaker]]) -> Iterator[bool]:
    runs = {
        corpus.name: measure_adaptation(starter, corpus, corpus_speakers)
        for corpus, corpus_speakers in speakers.items()
    }
    yield from check_gains("Two labelled speakers", {name: each for name, (each, _) in runs.items()}, MIN_ADAPT_GAIN)
    print_heading("voicekin", "limit")
    for name, (_, seconds) in runs.items():
        yield print_row(
            f"The longest adaptation to {name}, CPU s", f"{seconds:.1f}", f"{MAX_ADAPT_S}", seconds < MAX_ADAPT_S
        )


def check_corrections(starter: Bundle, speakers: dict[Corpus, list[Speaker]], work_directory: Path) -> Iterator[bool]:
    recognizer, per_user, pooled = Recognizer(DeviceModel(*starter.export_device_model())), {}, {}
    with serve([starter]) as server, CloudClient(server.address) as cloud:
        for corpus, corpus_speakers in speakers.items():
            sums = np.array(
                [
                    measure_corrections(recognizer.user(work_directory / each.name), each, cloud)
                    for each in corpus_speakers
                ]
            )
            sums = np.moveaxis(sums, -2, 0)  # moments, users, draws, before and after, scales
            per_user[corpus.name] = np.stack(compute_ccc_and_pearson(sums), axis=-2).mean(axis=0)
            pooled[corpus.name] = np.stack(compute_ccc_and_pearson(sums.sum(axis=1)), axis=-2)
    yield from check_gains(
        f"{_CORRECTIONS} corrections: the mean of each user's own figure", per_user, MIN_CORRECTIONS_GAIN
    )
    yield from check_gains(f"{_CORRECTIONS} corrections: pooled over the users", pooled, MIN_CORRECTIONS_GAIN)
    yield check_single_correction(
        recognizer.user(work_directory / "single"),
        [each for corpus_speakers in speakers.values() for each in corpus_speakers],
    )
    yield from check_correction_times(recognizer.user(work_directory / corpus_speakers[0].name), corpus_speakers[0])


def main() -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1), TemporaryDirectory() as work_directory:
        starter, corpora = Bundle.load(), read_manifests(list(map(get_corpus_directory, _CORPORA)))
        speakers = {corpus: load_speakers(corpus.clips, starter.encoder) for corpus in corpora}
        exit_if_missed(
            [*check_adaptation(starter, speakers), *check_corrections(starter, speakers, Path(work_directory))]
        )


if __name__ == "__main__":
    main()
