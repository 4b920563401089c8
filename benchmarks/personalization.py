"""The latency of one user's personalization, against the paper's procedure and openSMILE, on one thread.

The banks of 1,000 and 10,000 speakers are synthesized from the starter's. Times are wall-clock, over loopback.
Run `VOICEKIN_CORPORA=... python -m benchmarks.personalization`. It fails if a target is missed.
"""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks.synthetic import build_synthetic_bundle, generate_profiles, generate_speakers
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
from cloud_trainer.bundle import Bundle
from cloud_trainer.personalization import Personalizer
from cloud_trainer.personalization.reference import estimate_kl_divergences, paper_neighbours
from cloud_trainer.service import serve
from edge_sdk import CloudClient, Recognizer
from edge_sdk.audio import read
from edge_sdk.model import Profile
from edge_sdk.types import SAMPLE_RATE

MIN_SPEED_UP: Final = 100
MIN_RECALL: Final = 0.95
MAX_SLOW_DOWN: Final = 2

_CALLS: Final = 200
_PAPER_USERS: Final = 2
_CLIPS: Final = 40
_SEARCH_USERS: Final = 120
_SHORTLIST_SIZE: Final = 10
_SHORTLIST_SAMPLES: Final = 100_000

time_wall_clock = partial(time_interleaved, clock=time.perf_counter)


@contextmanager
def open_client(bundle: Bundle) -> Iterator[CloudClient]:
    with serve([bundle]) as server, CloudClient(server.address) as cloud:
        cloud.personalize(bundle.bank.profiles[0], bundle.manifest.bundle_id)  # warm up
        yield cloud


def time_paper_procedure(starter: Bundle, bundle: Bundle) -> float:
    """This favours the paper: it uses the projected and not 6,373 features, our fine-tuning, and no RPC."""
    personalizer, users = Personalizer(bundle), list(islice(generate_speakers(starter, seed=1), _PAPER_USERS))
    start = time.perf_counter()
    for profile, coordinates, _ in users:
        personalizer.fit([profile], neighbours=paper_neighbours(personalizer, [coordinates]))
    return (time.perf_counter() - start) / len(users)


def measure_round_trips(starter: Bundle, bundle: Bundle, cloud: CloudClient) -> Iterator[bool]:
    larger = build_synthetic_bundle(starter, 10_000)
    with open_client(larger) as larger_cloud:
        calls = [
            partial(cloud.personalize, bundle_id=bundle.manifest.bundle_id),
            partial(larger_cloud.personalize, bundle_id=larger.manifest.bundle_id),
        ]
        _, (ours_s, larger_s) = time_wall_clock(calls, generate_profiles(starter, _CALLS))
    print_heading("voicekin", "the paper")
    yield print_speed_row("Round trip, 1,000 speakers, ms", ours_s, time_paper_procedure(starter, bundle), MIN_SPEED_UP)
    print_heading("voicekin", "limit")
    limit_s = MAX_SLOW_DOWN * ours_s
    yield print_row(
        "Round trip, 10,000 speakers, ms", f"{1e3 * larger_s:.1f}", f"{1e3 * limit_s:.1f}", larger_s <= limit_s
    )


def measure_sdk_call(cloud: CloudClient, directory: Path) -> bool:
    """Each call is a user's first: it computes the profile of 200 s, and checks, loads and saves the head."""
    speech = np.concatenate([read(clip.file) for clip in load_corpus_clips("emodb")[:120]])
    recognizer = Recognizer(cloud.download_model(directory / "model"))
    recognizer.user(directory / "enrolled").enroll(speech, sample_rate=SAMPLE_RATE, vouch=True)
    users = [
        recognizer.user(shutil.copytree(directory / "enrolled", directory / str(index))) for index in range(_CLIPS)
    ]
    cases = list(zip(users, split_waveform(speech, length_s=5, count=_CLIPS), strict=True))
    peer_name, peer = load_opensmile()
    peer(cases[0][1])  # warm up
    _, (ours_s, peer_s) = time_wall_clock([lambda case: case[0].personalize(cloud), lambda case: peer(case[1])], cases)
    print_heading("voicekin", peer_name)
    return print_speed_row("user.personalize, or 5 s of audio, ms", ours_s, peer_s, 1)


def search_exhaustively(bank: Sequence[Profile], users: Sequence[Profile]) -> Iterator[Tensor]:
    """Yield each user's five nearest speakers. A shortlist is resampled, as ranks 5 and 6 differ within the noise."""
    speakers, targets = ([profile.gmm for profile in profiles] for profiles in (bank, users))
    for user, divergences in zip(targets, estimate_kl_divergences(speakers, targets, sample_count=2000), strict=True):
        shortlist = divergences.argsort()[:_SHORTLIST_SIZE]
        (refined,) = estimate_kl_divergences(
            [speakers[i] for i in shortlist.tolist()], [user], sample_count=_SHORTLIST_SAMPLES
        )
        yield shortlist[refined.argsort()[:5]]


def measure_search_recall(starter: Bundle, bundle: Bundle) -> bool:
    users = generate_profiles(starter, _SEARCH_USERS)
    found, exhaustive = Personalizer(bundle).find_neighbours(users), search_exhaustively(bundle.bank.profiles, users)
    recall = np.mean([np.isin(expected, actual) for expected, actual in zip(exhaustive, found, strict=True)])
    print_heading("voicekin", "target")
    return print_row(
        "Recall of Monte Carlo's five nearest", f"{recall:.1%}", f"{MIN_RECALL:.0%}", bool(recall >= MIN_RECALL)
    )


def main() -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1), TemporaryDirectory() as directory:
        starter = Bundle.load()
        bundle = build_synthetic_bundle(starter, 1000)
        print(f"The banks and users are synthesized from {len(starter.bank.speakers)} real speakers.")
        with open_client(bundle) as cloud:
            met = [*measure_round_trips(starter, bundle, cloud), measure_sdk_call(cloud, Path(directory))]
        exit_if_missed([*met, measure_search_recall(starter, bundle)])


if __name__ == "__main__":
    main()
