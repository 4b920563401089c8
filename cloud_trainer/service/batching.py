"""Dynamic batching of concurrent RPCs: one tensor pass for many fits, and one commit for many records."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol


class RpcContext(Protocol):
    """The part of `grpc.ServicerContext` that reports cancellation."""

    def is_active(self) -> bool:
        """Return True until the RPC is cancelled or has ended."""

    def add_callback(self, callback: Callable[[], None]) -> bool:
        """Register `callback` to run when the RPC ends. Return False if it has already ended."""


class Batcher[Item, Result]:
    """Runs `process_batch` on one thread, on all items queued during the previous batch. A lone item has no delay."""

    def __init__(self, process_batch: Callable[[list[Item]], Sequence[Result]]) -> None:
        self._process_batch = process_batch
        self._queue: deque[tuple[Item, Future[None], Future[Result]]] = deque()
        self._executor = ThreadPoolExecutor(1, "voicekin-batch")

    def process(self, item: Item, context: RpcContext) -> Result:
        """Return the result for `item`. Raise `CancelledError` if the RPC ends before its batch starts."""
        # gRPC retains the callback after the RPC ends, so the future that it cancels must not reference the result.
        started: Future[None] = Future()
        result: Future[Result] = Future()
        if not context.is_active() or not context.add_callback(started.cancel):  # type: ignore[arg-type]
            started.cancel()
        self._queue.append((item, started, result))
        self._executor.submit(self._process_queue)
        started.result()
        return result.result()

    def close(self) -> None:
        self._executor.shutdown()

    def _process_queue(self) -> None:
        batch: dict[Future[Result], Item] = {}
        for _ in range(len(self._queue)):
            item, started, future = self._queue.popleft()
            if started.set_running_or_notify_cancel():
                batch[future] = item
                started.set_result(None)
        if not batch:
            return
        try:
            results = dict(zip(batch, self._process_batch(list(batch.values())), strict=True))
        except Exception as error:
            for future in batch:
                future.set_exception(error)
        else:
            for future, result in results.items():
                future.set_result(result)
