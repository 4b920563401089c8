"""Admission control for every RPC except health checks: authorization, concurrency limits, logging and metrics."""

import logging
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import BoundedSemaphore, Lock
from typing import Any, Final

import grpc
from google.protobuf.message import DecodeError

from cloud_trainer.service.database import StoreError
from cloud_trainer.service.metrics import Metrics

type Handler = grpc.RpcMethodHandler[Any, Any]

MAX_REQUEST_BYTES: Final = 2**16

_HEALTH_PREFIX: Final = "/grpc.health.v1.Health/"
_REJECTION_THREADS: Final = 4

logger: Final = logging.getLogger("voicekin.service")


class RpcStatusError(Exception):
    """Ends an RPC with `code` and `details`. No other exception's message is sent to the client."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


class _MethodLimiter:
    """One method's concurrency limit. Each has its own threads, so that slow downloads starve no other method."""

    def __init__(self, max_calls: int) -> None:
        self.semaphore = BoundedSemaphore(max_calls)
        self.executor = ThreadPoolExecutor(max_calls + _REJECTION_THREADS, "voicekin-call")


class AdmissionInterceptor(grpc.ServerInterceptor):
    """Admits the RPCs of both gRPC and Connect, which therefore share the limits and the metrics."""

    def __init__(self, authorize: Callable[[str], bool], metrics: Metrics, max_calls: int) -> None:
        self._authorize = authorize
        self._metrics = metrics
        self._max_calls = max_calls
        self._limiters: dict[str, _MethodLimiter] = {}
        self._limiters_lock = Lock()

    def close(self) -> None:
        for limiter in self._limiters.values():
            limiter.executor.shutdown()

    def get_executor(self, method: str) -> ThreadPoolExecutor:
        """Return the thread pool that runs the RPCs of `method`."""
        return self._get_limiter(method).executor

    def authorize_and_run[T](self, method: str, authorization: str, responses: Iterable[T]) -> Generator[T]:
        """Yield `responses` if the `authorization` header is valid and `method` is below its concurrency limit.

        `responses` must be lazy. Every failure is raised as `RpcStatusError`.
        """
        start_s, code = time.perf_counter(), grpc.StatusCode.CANCELLED
        try:
            if not self._authorize(authorization):
                raise RpcStatusError(grpc.StatusCode.UNAUTHENTICATED, "the bearer token is missing or invalid")
            semaphore = self._get_limiter(method).semaphore
            if not semaphore.acquire(blocking=False):
                raise RpcStatusError(grpc.StatusCode.RESOURCE_EXHAUSTED, "the server is busy: try again shortly")
            try:
                with self._metrics.open_calls.labels(method).track_inprogress():
                    yield from responses
            finally:
                semaphore.release()
            code = grpc.StatusCode.OK
        except Exception as error:
            code, details = _convert_to_status(error)
            raise RpcStatusError(code, details) from None
        finally:
            duration_s = time.perf_counter() - start_s
            self._metrics.calls.labels(method, code.name).inc()
            self._metrics.call_seconds.labels(method).observe(duration_s)
            logger.info("method=%s code=%s ms=%.1f", method, code.name, 1e3 * duration_s)

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Handler | None], details: grpc.HandlerCallDetails
    ) -> Handler | None:
        handler = continuation(details)
        if handler is None or details.method.startswith(_HEALTH_PREFIX):
            return handler
        method = details.method.rpartition("/")[2]

        def handle_rpc(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[object]:
            authorization = str(dict(context.invocation_metadata()).get("authorization", ""))
            try:
                yield from self.authorize_and_run(method, authorization, _invoke_handler(handler, requests, context))
            except RpcStatusError as error:
                context.set_code(error.code)
                context.set_details(str(error))

        handle_rpc.experimental_thread_pool = self.get_executor(method)  # type: ignore[attr-defined]
        # A stream-stream handler is admitted before a thread blocks on its request. The wire format is unchanged.
        return grpc.stream_stream_rpc_method_handler(handle_rpc, response_serializer=handler.response_serializer)

    def _get_limiter(self, method: str) -> _MethodLimiter:
        with self._limiters_lock:
            if method not in self._limiters:
                self._limiters[method] = _MethodLimiter(self._max_calls)
            return self._limiters[method]


def _invoke_handler(handler: Any, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[object]:
    messages = map(handler.request_deserializer, requests)
    if handler.request_streaming:
        yield from handler.stream_stream(messages, context)
    elif (request := next(messages, None)) is None:
        raise RpcStatusError(grpc.StatusCode.INVALID_ARGUMENT, "the call has no request message")
    elif handler.response_streaming:
        yield from handler.unary_stream(request, context)
    else:
        yield handler.unary_unary(request, context)


def _convert_to_status(error: Exception) -> tuple[grpc.StatusCode, str]:
    match error:
        case RpcStatusError():
            return error.code, str(error)
        case DecodeError():
            return grpc.StatusCode.INVALID_ARGUMENT, "the request cannot be parsed as this method's message"
        case grpc.RpcError() | CancelledError():
            return grpc.StatusCode.CANCELLED, "the call was cancelled"
        case StoreError():
            logger.error("%s", error)
            return grpc.StatusCode.UNAVAILABLE, "the server's store failed"
    # An exception's message can contain profile values, so only its type and traceback are logged.
    logger.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return grpc.StatusCode.INTERNAL, "internal error: see the server's log"
