"""An ordered, streaming parallel map with bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Queue
from typing import Final

_MAX_PENDING_JOBS_PER_WORKER: Final = 4
_MAX_QUEUED_RESULTS: Final = 1_000
"""A worker blocks once this many results of its job are unread. That many segments are over an hour of speech."""


def map_in_parallel[Item, Result](
    function: Callable[[Item], Iterable[Result]], items: Iterable[Item], worker_count: int
) -> Generator[Iterator[Result]]:
    """Yield an iterator over `function(item)` for each of `items`, in order, while threads compute ahead.

    Threads suffice, because decoding and inference release the GIL. A result must not be None.
    """
    is_stopped = False

    def produce_results(item: Item, queue: Queue[Result | None]) -> None:
        try:
            for result in function(item):
                if is_stopped:
                    return
                queue.put(result)
        finally:
            queue.put(None)

    def consume_results(queue: Queue[Result | None], job: Future[None]) -> Iterator[Result]:
        yield from iter(queue.get, None)
        job.result()

    executor = ThreadPoolExecutor(worker_count)
    pending: deque[tuple[Queue[Result | None], Future[None]]] = deque()
    try:
        for item in items:
            queue: Queue[Result | None] = Queue(_MAX_QUEUED_RESULTS)
            pending.append((queue, executor.submit(produce_results, item, queue)))
            if len(pending) > _MAX_PENDING_JOBS_PER_WORKER * worker_count:
                yield consume_results(*pending[0])
                pending.popleft()
        while pending:
            yield consume_results(*pending[0])
            pending.popleft()
    finally:  # on Ctrl-C or a broken pipe, unblock the workers
        is_stopped = True
        for queue, _ in pending:
            while not queue.empty():
                queue.get()
        executor.shutdown(cancel_futures=True)
