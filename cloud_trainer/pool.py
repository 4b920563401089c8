"""A worker pool backed by local threads or by a Dask cluster."""

# mypy: allow-untyped-calls

import operator
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, Final, cast

from threadpoolctl import threadpool_limits

from edge_sdk.errors import VoicekinError

CONNECT_TIMEOUT_S: Final = 10
NO_WORKER_TIMEOUT_S: Final = 60
"""How long a cluster may have no worker, at the start or during a job, before `PoolError` is raised."""

_WORKER_POLL_INTERVAL_S: Final = 1
_UNPICKLE_LOCK: Final = threading.Lock()


class PoolError(VoicekinError):
    """The cluster is unreachable or has failed."""


@dataclass(frozen=True)
class Pool:
    """Runs jobs in parallel. Create one with `open_pool`."""

    executor: Executor
    workers: int
    broadcast: Callable[[Any], Any] = lambda function: function
    """Sends a function to the workers, and returns the handle that tasks carry instead of it."""
    wait_for_worker: Callable[[], None] = lambda: None
    """Returns once a worker is alive, or raises `PoolError`."""

    def map[Job, Result](self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[tuple[Job, Result]]:
        """Yield (job, result) pairs in order of completion. At most two jobs per worker are in flight.

        `function` is sent to each worker once, so it may hold a model. A job whose worker dies is retried on another.
        """
        handle, remaining_jobs = self.broadcast(function), iter(jobs)
        running: dict[Future[Result], Job] = {}
        try:
            while True:
                for job in islice(remaining_jobs, 2 * self.workers - len(running)):
                    running[self.executor.submit(operator.call, handle, job)] = job
                if not running:
                    return
                while not (finished := wait(running, _WORKER_POLL_INTERVAL_S, FIRST_COMPLETED).done):
                    self.wait_for_worker()
                for future in finished:
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()


@contextmanager
def open_pool(*, workers: int | None = None, scheduler: str | None = None) -> Iterator[Pool]:
    """Open a pool for the duration of the `with` block.

    A local pool uses threads, because audio decoding, onnxruntime and torch release the GIL.

    Args:
        workers: The number of concurrent jobs. Defaults to the number of cores, or of the cluster's threads.
        scheduler: The address of a Dask scheduler whose workers run the jobs.

    Raises:
        PoolError: Dask is not installed, or the cluster is unreachable, fails or has no workers.
    """
    if scheduler is None:
        workers = workers or os.process_cpu_count() or 1
        with threadpool_limits(1), ThreadPoolExecutor(workers) as executor:
            yield Pool(executor, workers)
    else:
        yield from _open_cluster_pool(scheduler, workers)


def _open_cluster_pool(scheduler: str, workers: int | None) -> Iterator[Pool]:
    try:
        from distributed import Client, KilledWorker
        from distributed.protocol.pickle import dumps
    except ModuleNotFoundError as error:
        raise PoolError("--scheduler requires Dask: pip install 'voicekin[cluster]'") from error
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise PoolError(f"cannot connect to a Dask scheduler at {scheduler}: {error}") from error

    def broadcast(function: object) -> object:
        # Unlike scattered data, a task's result is recomputed if the workers that held it die.
        return client.submit(partial, _run_pickled, dumps(function), pure=False)

    def wait_for_worker() -> None:
        try:
            client.wait_for_workers(1, timeout=NO_WORKER_TIMEOUT_S)
        except TimeoutError as error:
            raise PoolError(
                f"the scheduler at {scheduler} has had no worker for {NO_WORKER_TIMEOUT_S} s: start one, and run again"
            ) from error

    with client:
        try:
            wait_for_worker()
            workers = workers or sum(client.nthreads().values()) or 1
            yield Pool(client.get_executor(pure=False), workers, broadcast, wait_for_worker)
        except KilledWorker as error:
            raise PoolError("one job has killed several workers: check their logs and their memory limit") from error
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise PoolError(f"lost the connection to the scheduler at {scheduler}: run again to resume") from error


def _run_pickled(payload: bytes, job: object) -> object:
    with _UNPICKLE_LOCK:
        function = _unpickle_function(payload)
    return function(job)


@lru_cache(maxsize=2)
def _unpickle_function(payload: bytes) -> Callable[[object], object]:
    """Unpickle `payload` once per worker, even if Dask evicts and recomputes its own copy."""
    return cast(Callable[[object], object], pickle.loads(payload))
