"""Batch personalization on one core, from a SQLite store back into it: speed, agreement and memory.

The bank of 1,000 speakers and the users are synthesized from the starter's real speakers. Times are CPU time, except
on CUDA. Run `python -m benchmarks.batch [--users N]`, on Linux. It fails if a target is missed.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import click
import torch
from threadpoolctl import threadpool_limits

from benchmarks.synthetic import build_synthetic_bundle, generate_profiles
from benchmarks.timing import exit_if_missed, print_heading, print_row, time_interleaved
from cloud_trainer.batch import StoreSink, StoreSource, run_batch
from cloud_trainer.batch.job import USERS_PER_PAGE
from cloud_trainer.bundle import Bundle
from cloud_trainer.personalization import Personalizer, PersonalWeights
from cloud_trainer.pool import open_pool
from cloud_trainer.service.store import Record, Store, derive_record_key
from edge_sdk.model import Profile

MIN_SPEED_UP: Final = 10
MIN_CORE_RATE: Final = 150
MIN_CUDA_RATE: Final = 20_000
MAX_MEMORY_GROWTH: Final = 1.1
TOLERANCE: Final = 2e-3  # of a score

_DISTINCT_USERS: Final = 1024
_REPETITIONS: Final = 3
# A child's ru_maxrss starts at its parent's, so the child reads its own peak.
_COMMAND: Final = """
import atexit, sys
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr))
from cloud_trainer.cli import main
main()
"""


def fill_store(file: Path, profiles: Sequence[Profile], user_count: int) -> str:
    """Create a store whose users cycle through `profiles`. The batch job does not exploit duplicates."""
    url, encoded, space_id = f"sqlite:///{file}", [profile.to_bytes() for profile in profiles], profiles[0].space_id
    with Store(url) as store:
        for start in range(0, user_count, 10_000):
            page = range(start, min(start + 10_000, user_count))
            store.put(*(Record(derive_record_key(i.to_bytes(32)), space_id, encoded[i % len(encoded)]) for i in page))
    return url


def fit_as_batch(personalizer: Personalizer, store: Store) -> None:
    with open_pool(workers=1) as pool:
        run_batch(personalizer, StoreSource(store), StoreSink(store), pool)


def fit_in_loop(personalizer: Personalizer, store: Store) -> None:
    """Fit and commit one user at a time, as the server does for sequential requests, without RPCs or ONNX export."""
    bundle = personalizer.bundle
    for page in store.iter_pages(bundle.space.id):
        for record in page:
            (weights,) = personalizer.fit([Profile.from_bytes(record.profile, bundle.space)])
            store.save_weights(bundle.manifest.bundle_id, [(record, weights.to_bytes())])


def read_stored_weights(personalizer: Personalizer, store: Store) -> list[PersonalWeights]:
    pages = store.iter_pages(personalizer.bundle.space.id)
    return [personalizer.weights_from_bytes(record.weights or b"") for page in pages for record in page]


def check_agreement(
    label: str, bundle: Bundle, first: Sequence[PersonalWeights], second: Sequence[PersonalWeights]
) -> bool:
    inputs = torch.from_numpy(bundle.bank.inputs[::1000])
    difference = max(
        float((a.predict_scores(inputs) - b.predict_scores(inputs)).abs().max())
        for a, b in zip(first, second, strict=True)
    )
    return print_row(f"Max score difference, {label}", f"{difference:.5f}", f"{TOLERANCE}", difference <= TOLERANCE)


def compare_with_loop(bundle: Bundle, profiles: Sequence[Profile], directory: Path) -> Iterator[bool]:
    """Alternate the two methods on fresh stores, so that a transient load affects both."""
    personalizer, user_count = Personalizer(bundle), len(profiles)
    fits: list[Callable[[Sequence[Profile]], object]] = [
        personalizer.fit,
        lambda page: [personalizer.fit([profile]) for profile in page],
    ]
    _, fit_seconds = time_interleaved(fits, [profiles[: USERS_PER_PAGE["cpu"]]])
    with ExitStack() as stack:
        store_pairs = [
            [
                stack.enter_context(Store(fill_store(directory / f"{side}{turn}.db", profiles, user_count)))
                for side in "ab"
            ]
            for turn in range(_REPETITIONS)
        ]
        calls = [lambda turn: fit_as_batch(personalizer, turn[0]), lambda turn: fit_in_loop(personalizer, turn[1])]
        _, (batch_s, loop_s) = time_interleaved(calls, store_pairs)
        heads = [read_stored_weights(personalizer, store) for store in store_pairs[0]]
    print_heading("batch", "loop")
    label = f"Users/s ({loop_s / batch_s:.1f}x)"
    yield print_row(
        label, f"{user_count / batch_s:.0f}", f"{user_count / loop_s:.0f}", loop_s >= MIN_SPEED_UP * batch_s
    )
    print("Fitting alone, with no store: {:.0f} and {:.0f}".format(*(USERS_PER_PAGE["cpu"] / s for s in fit_seconds)))
    print_heading("voicekin", "target")
    yield check_agreement("batch and loop", bundle, *heads)


def run_command(profiles: Sequence[Profile], user_count: int, directory: Path) -> tuple[float, float, float]:
    """Return the whole process's users per CPU second, its peak memory in MB, and the store's KB per user."""
    url = fill_store(file := directory / f"{user_count}.db", profiles, user_count)
    options = "--store", url, "--bundle", directory / "bundle", "--workers", "1", "--device", "cpu"
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = subprocess.run([sys.executable, "-c", _COMMAND, "batch", *options], capture_output=True, text=True)
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
    if result.stdout.count('"fitted"') != user_count:
        sys.exit(result.stderr)
    return user_count / cpu_s, int(result.stderr.split()[-2]) * 1024 / 1e6, file.stat().st_size / user_count / 1e3


def measure_scaling(bundle: Bundle, profiles: Sequence[Profile], user_count: int, directory: Path) -> Iterator[bool]:
    bundle.save(directory / "bundle")
    (_, small_run_mb, _), (rate, large_run_mb, store_kb) = (
        run_command(profiles, count, directory) for count in (user_count // 10, user_count)
    )
    yield print_row(f"Users/s, command on {user_count:,}", f"{rate:.0f}", f"{MIN_CORE_RATE}", rate >= MIN_CORE_RATE)
    limit_mb = MAX_MEMORY_GROWTH * small_run_mb
    label = f"Peak MB ({small_run_mb:.0f} on {user_count // 10:,})"
    yield print_row(label, f"{large_run_mb:.0f}", f"{limit_mb:.0f}", large_run_mb <= limit_mb)
    yield print_row("Store KB per user", f"{store_kb:.1f}", "8", store_kb <= 8)


def measure_cuda(bundle: Bundle, profiles: Sequence[Profile], user_count: int, directory: Path) -> Iterator[bool]:
    if not torch.cuda.is_available():
        print("No GPU was found, so CUDA is not measured.")
        return
    print(torch.cuda.get_device_name())
    personalizer = Personalizer(bundle, device="cuda")
    yield check_agreement("CUDA and CPU", bundle, personalizer.fit(profiles), Personalizer(bundle).fit(profiles))
    with Store(fill_store(directory / "cuda.db", profiles, user_count)) as store:
        calls = [
            lambda p: p.fit([*profiles] * (USERS_PER_PAGE["cuda"] // len(profiles))),
            lambda p: fit_as_batch(p, store),
        ]
        _, (fit_s, batch_s) = time_interleaved(calls, [personalizer], clock=time.perf_counter)
    yield print_row(
        "Users/s, CUDA", f"{user_count / batch_s:.0f}", f"{MIN_CUDA_RATE}", user_count / batch_s >= MIN_CUDA_RATE
    )
    print(f"Fitting alone, with no store: {USERS_PER_PAGE['cuda'] / fit_s:.0f}")


@click.command()
@click.option(
    "--users", "user_count", type=click.IntRange(1000), default=100_000, help="Memory is compared with a tenth as many."
)
def main(user_count: int) -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1), TemporaryDirectory() as temporary_directory:
        starter, directory = Bundle.load(), Path(temporary_directory)
        bundle, profiles = build_synthetic_bundle(starter, 1000), generate_profiles(starter, _DISTINCT_USERS)
        print(f"The bank and the users are synthesized from {len(starter.bank.speakers)} real speakers.")
        exit_if_missed(
            [
                *compare_with_loop(bundle, profiles, directory),
                *measure_scaling(bundle, profiles, user_count, directory),
                *measure_cuda(bundle, profiles, user_count, directory),
            ]
        )


if __name__ == "__main__":
    main()
