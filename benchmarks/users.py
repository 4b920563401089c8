"""A user's history: whose speech reaches the trend, enrolment of long readers, upload privacy, and size and speed.

Run `VOICEKIN_CORPORA=... python -m benchmarks.users [--development] [attribution] [readers] [uploads] [trend]`.
It fails if a target is missed. `--development` uses no test data, and prints the figures at other thresholds too.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import exit_if_missed, load_corpus_clips, print_heading, print_limit_row
from cloud_trainer.corpora import Clip
from edge_sdk import Recognizer, User
from edge_sdk.audio import read
from edge_sdk.model import TARGET_SECONDS, DeviceModel, compute_profile
from edge_sdk.pipeline import EncodedSegment, encode_segments
from edge_sdk.types import SAMPLE_RATE, Floats
from edge_sdk.user.history import HistoryEntry, HistoryWriter
from edge_sdk.user.store import WriteLease
from edge_sdk.user.uploads import MIN_NEW_SPEECH_S, perturb_moments

MIN_TARGET_ACCEPTANCE: Final = 0.97
MIN_TARGET_ACCEPTANCE_PER_EMOTION: Final = 0.92
MAX_OTHER_FRACTION: Final = 0.15
MAX_IDENTIFICATION_RATE: Final = 0.10
MAX_TREND_S: Final = 1.0
MAX_HISTORY_MB: Final = 80.0

_MEMO_CLIPS: Final = 8
_MEMOS_PER_EMOTION: Final = 3
_ENROLMENT_CLIPS: Final = 24
_CANDIDATE_COUNT: Final = 20
_DAYS, _SEGMENTS_PER_DAY = 365, 200
_START: Final = datetime(2026, 1, 1)
_IS_DEVELOPMENT: Final = "--development" in sys.argv
_CORPORA: Final = ("nemo",) if _IS_DEVELOPMENT else ("nemo", "ravdess")


@dataclass(frozen=True)
class Memo:
    speaker: str
    emotion: str
    segments: list[EncodedSegment]


@cache
def load_model() -> DeviceModel:
    return Recognizer().model


def replace_thresholds(**thresholds: float) -> DeviceModel:
    model = copy(load_model())
    config = replace(model.manifest.speaker_verification, **thresholds)
    model.manifest = replace(model.manifest, speaker_verification=config)
    return model


def encode_clips(clips: Sequence[Clip]) -> list[EncodedSegment]:
    samples = np.concatenate([np.pad(read(clip.file), (0, SAMPLE_RATE // 2)) for clip in clips])
    return list(encode_segments(load_model(), [{None: samples}]))


@cache
def load_memos(corpus: str) -> tuple[dict[str, list[Clip]], list[Memo]]:
    """Return each speaker's neutral enrolment clips, and memos of their other clips, each in one emotion."""
    rng, groups = np.random.default_rng(0), defaultdict[tuple[str, str], list[Clip]](list)
    clips = load_corpus_clips(corpus)
    for index in rng.permutation(len(clips)).tolist():
        groups[clips[index].speaker, clips[index].emotion or ""].append(clips[index])
    enrolments, memos = {}, list[Memo]()
    for (speaker, emotion), group in sorted(groups.items()):
        if emotion == "neutral":
            enrolments[speaker], group = group[:_ENROLMENT_CLIPS], group[_ENROLMENT_CLIPS:]
        starts = range(0, len(group) - _MEMO_CLIPS + 1, _MEMO_CLIPS)[:_MEMOS_PER_EMOTION]
        memos += (Memo(speaker, emotion, encode_clips(group[start : start + _MEMO_CLIPS])) for start in starts)
    return enrolments, memos


def write_history(user: User, entries: Sequence[HistoryEntry]) -> None:
    """Store one recording whose audio is already encoded."""
    HistoryWriter(user._state, WriteLease(user._store), detect_lossy_copies=False, update_times=False).write(entries)


def measure_attribution(model: DeviceModel, histories: dict[Path, tuple[str, list[Memo]]]) -> dict[str, float]:
    """Return the fraction of seconds that reach the trend: of the user, by emotion, and of other speakers."""
    totals_s = defaultdict[str, Floats](lambda: np.zeros(2, np.float32))
    for directory, (speaker, memos) in histories.items():
        for memo, day in zip(memos, User(model, directory).trend().values(), strict=True):
            for key in ("user", memo.emotion) if memo.speaker == speaker else ("others",):
                totals_s[key] += day.seconds, day.seconds + day.excluded_seconds
    return {key: float(counted_s / total_s) for key, (counted_s, total_s) in totals_s.items()}


def check_attribution(work_directory: Path) -> Iterator[bool]:
    """Each user's history has their own memos, and as many of the corpus's other speakers, one memo a day."""
    for corpus in _CORPORA:
        (enrolments, memos), rng, histories = load_memos(corpus), np.random.default_rng(0), {}
        memos = [memo for memo in memos if memo.segments]
        for speaker, clips in enrolments.items():
            user = User(load_model(), work_directory / speaker)
            user.enroll([clip.file for clip in clips])
            history, others = (
                [memo for memo in memos if (memo.speaker == speaker) == is_target] for is_target in (True, False)
            )
            history += [others[index] for index in rng.permutation(len(others))[: len(history)]]
            for day, memo in enumerate(history):
                spoken_at = _START + timedelta(days=day)
                write_history(user, [HistoryEntry.from_encoded(each, spoken_at, None) for each in memo.segments])
            histories[user.folder] = speaker, history
        print_heading("in the trend", "limit")
        fractions = measure_attribution(load_model(), histories)
        yield print_limit_row(
            f"{corpus}, the user", fractions.pop("user"), MIN_TARGET_ACCEPTANCE, ".1%", is_minimum=True
        )
        yield print_limit_row(f"{corpus}, other speakers", fractions.pop("others"), MAX_OTHER_FRACTION, ".1%")
        for emotion, fraction in fractions.items():
            yield print_limit_row(
                f"  the user, {emotion}", fraction, MIN_TARGET_ACCEPTANCE_PER_EMOTION, ".1%", is_minimum=True
            )
        if _IS_DEVELOPMENT:
            print_threshold_sweep(histories)


def print_threshold_sweep(histories: dict[Path, tuple[str, list[Memo]]]) -> None:
    config = load_model().manifest.speaker_verification
    for name in "threshold", "enrolment_threshold", "link_threshold":
        for value in getattr(config, name) + np.linspace(-0.15, 0.15, 7):
            fractions = measure_attribution(replace_thresholds(**{name: value}), histories)
            user, others = fractions.pop("user"), fractions.pop("others")
            print(
                f"{name} {value:.2f}: user {user:.1%}, worst emotion {min(fractions.values()):.1%}, others {others:.1%}"
            )


def check_readers(work_directory: Path) -> Iterator[bool]:
    """Enrol each long reader's clips in one call, in the order of the manifest."""
    files = defaultdict[str, list[Path]](list)
    for clip in load_corpus_clips("development/everyday" if _IS_DEVELOPMENT else "everyday-test", rated=False):
        if clip.speaker.startswith("long-"):
            files[clip.speaker].append(clip.file)
    print_heading("enrolled, s", "target")
    threshold = load_model().manifest.speaker_verification.enrolment_threshold
    for speaker, paths in files.items():
        seconds = User(load_model(), work_directory / speaker).enroll(paths).seconds
        yield print_limit_row(speaker, seconds, TARGET_SECONDS, ".0f", is_minimum=True)
        for value in (threshold - 0.1, threshold - 0.05, threshold + 0.05) if _IS_DEVELOPMENT else ():
            user = User(replace_thresholds(enrolment_threshold=value), work_directory / f"{speaker}-{value}")
            print(f"  enrolment_threshold {value:.2f}: {user.enroll(paths).seconds:.0f} s")


def check_uploads(_: Path) -> Iterator[bool]:
    """Pick the one added segment among 20 of the same speaker, from two consecutive uploads.

    The estimator knows the durations and the within-speaker covariance. The best of three metrics is reported.
    """
    projection, rng, speakers = load_model().projection, np.random.default_rng(0), []
    enrolments, memos = load_memos("nemo")
    for speaker in enrolments:
        segments = [each for memo in memos if memo.speaker == speaker for each in memo.segments]
        coordinates = projection.project(np.array([each.features for each in segments])).coordinates
        speakers.append((coordinates, np.array([each.duration_s for each in segments], np.float32)))
    covariance = np.cov(np.vstack([rows - rows.mean(axis=0) for rows, _ in speakers]).T)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    metrics = (
        np.eye(len(covariance)),
        np.diag(covariance.diagonal() ** -0.5),
        eigenvectors / np.sqrt(eigenvalues + eigenvalues.mean() / 100),
    )
    print_heading("identified", "limit")
    for first_s in 15, 90:
        successes = []
        for rows, durations_s in speakers * 200:
            decoys, order = np.split(rng.permutation(len(rows)), [_CANDIDATE_COUNT - 1])
            counts = np.searchsorted(np.cumsum(durations_s[order]), [first_s, first_s + MIN_NEW_SPEECH_S]) + 1
            first, second = order[: counts[0]], order[: counts[1]]
            perturbed = perturb_moments(rows[second], durations_s[second], rng)
            added_sum = compute_profile(projection, perturbed, durations_s[second]).mean * durations_s[second].sum()
            added_sum -= compute_profile(projection, rows[first], durations_s[first]).mean * durations_s[first].sum()
            candidates = rows[[rng.choice(second[len(first) :]), *decoys]]
            direction = added_sum / durations_s[second[len(first) :]].sum() - candidates.mean(axis=0)
            whitened = (((candidates - candidates.mean(axis=0)) @ metric, direction @ metric) for metric in metrics)
            successes.append(
                [(each @ target / np.linalg.norm(each, axis=1)).argmax() == 0 for each, target in whitened]
            )
        rate = np.mean(successes, axis=0).max()
        yield print_limit_row(f"After a first upload of {first_s} s", rate, MAX_IDENTIFICATION_RATE, ".1%")


def check_trend(work_directory: Path) -> Iterator[bool]:
    """A year of history is written from perturbed copies of one speaker's segments, each with a full fingerprint."""
    (enrolments, memos), rng = load_memos("nemo"), np.random.default_rng(0)
    speaker, clips = next(iter(enrolments.items()))
    user, segments = (
        User(load_model(), work_directory / "year"),
        [memo.segments for memo in memos if memo.speaker == speaker],
    )
    user.enroll([clip.file for clip in clips])
    for clip in clips[:20]:
        user.correct(user.predict(clip.file)[0], valence=0.3)
    padded = (replace(each, samples=np.tile(each.samples, 12)) for memo in segments for each in memo)
    entries = [HistoryEntry.from_encoded(each, _START, True) for each in padded]
    for day in range(_DAYS):
        sampled = (entries[index] for index in rng.integers(len(entries), size=_SEGMENTS_PER_DAY))
        write_history(
            user, [each._replace(hash=int(rng.integers(2**63)), time=_START + timedelta(days=day)) for each in sampled]
        )
    print_heading("measured", "limit")
    for label, change in ("unchanged", lambda: None), ("after a correction", user.undo_correction):
        change()
        start_s = time.process_time()
        trend = User(load_model(), user.folder).trend()
        label = f"Trend of {sum(day.segments for day in trend.values()):,}, {label}, CPU s"
        yield print_limit_row(label, time.process_time() - start_s, MAX_TREND_S, ".2f")
    yield print_limit_row("Size, MB", sum(path.stat().st_size for path in user.folder.iterdir()) / 1e6, MAX_HISTORY_MB)


def main() -> None:
    checks = {
        "attribution": check_attribution,
        "readers": check_readers,
        "uploads": check_uploads,
        "trend": check_trend,
    }
    names = [name for name in checks if name in sys.argv] or checks
    with TemporaryDirectory() as work_directory, threadpool_limits(1):
        exit_if_missed(met for name in names for met in checks[name](Path(work_directory)))


if __name__ == "__main__":
    main()
