"""The server under load from 64 clients: every response checked, health checks timed, and `kill -9` midway.

The bank of 1,000 speakers and the users are synthesized from the starter's real speakers.
Run `python -m benchmarks.service [--requests N]`, on Linux. It fails if a target is missed.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import click
import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.synthetic import build_synthetic_bundle, generate_profiles
from benchmarks.timing import exit_if_missed, print_heading, print_row
from cloud_trainer.bundle import Bundle
from cloud_trainer.personalization import Personalizer
from cloud_trainer.service.servicer import assign_pseudonyms
from edge_sdk.cloud import SECRET_BYTES, CloudClient, PersonalHead
from edge_sdk.errors import CloudError
from edge_sdk.model import Head, Profile, ProjectedFeatures
from edge_sdk.types import Floats

CLIENTS: Final = 64
PROBE_TIMEOUT_S: Final = 1.0  # Kubernetes's default
TOLERANCE: Final = 2e-3  # of a score: batches of different sizes round differently

_DISTINCT_USERS: Final = 4 * CLIENTS


class SimulatedUsers:
    """Any number of users who cycle through `profiles`, each with a distinct secret."""

    def __init__(self, bundle: Bundle, profiles: Sequence[Profile]) -> None:
        self._id, self._profiles, self._inputs = bundle.manifest.bundle_id, profiles, bundle.bank.inputs[::2000]
        personalizer = Personalizer(bundle)
        individual_weights = [personalizer.fit([profile])[0] for profile in self._profiles]
        pseudonyms = assign_pseudonyms(bundle.bank.speakers)
        self._expected = [
            (tuple(pseudonyms[name] for name in weights.neighbours), self._run_head(personalizer.head(weights)))
            for weights in individual_weights
        ]
        self._checked: set[tuple[int, int]] = set()

    def personalize(self, cloud: CloudClient, user: int) -> PersonalHead:
        return cloud.personalize(
            self._profiles[user % len(self._profiles)], self._id, secret=user.to_bytes(SECRET_BYTES)
        )

    def fetch_head(self, cloud: CloudClient, user: int) -> PersonalHead:
        return cloud.fetch_head(user.to_bytes(SECRET_BYTES), self._id)

    def is_correct(self, user: int, head: PersonalHead) -> bool:
        """Return True if `head` equals the head fitted to this user's profile alone."""
        speaker = user % len(self._profiles)
        neighbours, scores = self._expected[speaker]
        response_key = speaker, hash(head.onnx)  # loading every head would take CPU time from the server
        if response_key not in self._checked and np.allclose(self._run_head(head.onnx), scores, atol=TOLERANCE):
            self._checked.add(response_key)
        return response_key in self._checked and head.neighbours == neighbours

    def _run_head(self, onnx: bytes) -> Floats:
        return Head(onnx, self._id)(ProjectedFeatures(self._inputs, self._inputs))


class LoadGenerator:
    """Clients with one connection each that consume a shared list of users. A client stops at its first failure."""

    def __init__(
        self, address: str, users: SimulatedUsers, call: Callable[[CloudClient, int], PersonalHead], user_ids: list[int]
    ):
        self.correct: list[int] = []
        self.incorrect: list[int] = []
        self.seconds: list[float] = []
        remaining = iter(user_ids)

        def run_client() -> None:
            with CloudClient(address) as cloud, suppress(CloudError):
                for user in remaining:
                    start = time.perf_counter()
                    head = call(cloud, user)
                    self.seconds.append(time.perf_counter() - start)
                    (self.correct if users.is_correct(user, head) else self.incorrect).append(user)

        self._pool = ThreadPoolExecutor(CLIENTS)
        self._clients: list[Future[None]] = [self._pool.submit(run_client) for _ in range(CLIENTS)]

    def is_running(self) -> bool:
        return not all(client.done() for client in self._clients)

    def join(self) -> None:
        self._pool.shutdown()
        for client in self._clients:
            client.result()


@contextmanager
def start_server(store: Path) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Serve the bundle in the same directory as `store`."""
    options = "--port", "0", "--bundle", store.with_name("bundle"), "--store", f"sqlite:///{store}"
    command = [sys.executable, "-c", "from cloud_trainer.cli import main; main()", "serve", *map(str, options)]
    with (
        store.with_suffix(".log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            if not (line := process.stdout and process.stdout.readline()):
                sys.exit(store.with_suffix(".log").read_text())
            yield process, line.split()[-1]
        finally:
            process.kill()


def time_health_checks(address: str, is_running: Callable[[], bool]) -> list[float]:
    """Return the duration of each health check while `is_running()`, with infinity for a failed one."""
    seconds = []
    with grpc.insecure_channel(address) as channel:
        while is_running():
            start = time.perf_counter()
            call = health_pb2_grpc.HealthStub(channel).Check.future(health_pb2.HealthCheckRequest(), 30)
            serving = not call.exception() and call.result().status == health_pb2.HealthCheckResponse.SERVING
            seconds.append(time.perf_counter() - start if serving else np.inf)
            time.sleep(0.1)
    return seconds


def read_cpu_seconds(process: subprocess.Popen[str]) -> float:
    user_and_system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, user_and_system)) / os.sysconf("SC_CLK_TCK")


def measure_load(users: SimulatedUsers, store: Path, requests: int) -> Iterator[bool]:
    with start_server(store) as (process, address):
        start, before_s = time.perf_counter(), read_cpu_seconds(process)
        load = LoadGenerator(address, users, users.personalize, list(range(requests)))
        probes = time_health_checks(address, load.is_running)
        load.join()
        rate = len(load.seconds) / (time.perf_counter() - start)
        request_s = (read_cpu_seconds(process) - before_s) / requests
    lost, failed = requests - len(load.seconds), sum(seconds > PROBE_TIMEOUT_S for seconds in probes)
    yield print_row(f"Wrong responses of {requests:,}", str(len(load.incorrect)), "0", not load.incorrect)
    yield print_row(f"Lost responses of {requests:,}", str(lost), "0", not lost)
    yield print_row(f"Health checks over {PROBE_TIMEOUT_S:g} s, of {len(probes):,}", str(failed), "0", not failed)
    median_ms, tail_ms = 1e3 * np.percentile(load.seconds, [50, 99])
    print(f"{rate:.0f} stored requests/s; median {median_ms:.0f} ms, 99th percentile {tail_ms:.0f} ms")
    print(f"Server CPU time per request: {1e3 * request_s:.1f} ms")
    print(f"The slowest health check took {1e3 * max(probes):.0f} ms")


def measure_durability(users: SimulatedUsers, store: Path, requests: int) -> Iterator[bool]:
    with start_server(store) as (process, address):
        load = LoadGenerator(address, users, users.personalize, list(range(requests + 10 * CLIENTS)))
        while load.is_running() and len(load.correct) < requests:
            time.sleep(0.01)
        process.kill()
        load.join()
    with start_server(store) as (_, address):
        check = LoadGenerator(address, users, users.fetch_head, load.correct)
        check.join()
    missing = len(load.correct) - len(check.correct)
    label = f"Records lost to kill -9, of {len(load.correct):,}"
    yield print_row(label, str(missing), "0", not missing and len(load.correct) >= requests)


@click.command()
@click.option("--requests", type=click.IntRange(100), default=10_000, help="The kill comes after a tenth as many.")
def main(requests: int) -> None:
    starter = Bundle.load()
    bundle = build_synthetic_bundle(starter, 1000)
    users = SimulatedUsers(bundle, generate_profiles(starter, _DISTINCT_USERS))
    print(f"The bank and the users are synthesized from {len(starter.bank.speakers)} real speakers.")
    print_heading(f"{CLIENTS} clients, SQLite", "target")
    with TemporaryDirectory() as directory:
        bundle.save(Path(directory, "bundle"))
        exit_if_missed(
            [
                *measure_load(users, Path(directory, "load.db"), requests),
                *measure_durability(users, Path(directory, "kill.db"), requests // 10),
            ]
        )


if __name__ == "__main__":
    main()
