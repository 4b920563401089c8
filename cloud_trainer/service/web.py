"""The service over the Connect protocol, for browsers, which cannot use gRPC."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import aclosing
from functools import partial
from types import SimpleNamespace
from typing import Any, Final, cast

from connectrpc.code import Code
from connectrpc.errors import ConnectError
from connectrpc.request import RequestContext
from connectrpc.server import ConnectASGIApplication
from protobuf import DescMethod, DescService, Message
from protobuf.wkt import FileDescriptorProto, FileDescriptorSet
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cloud_trainer.service.interceptor import MAX_REQUEST_BYTES, AdmissionInterceptor, RpcStatusError
from cloud_trainer.service.security import ServiceError
from cloud_trainer.service.servicer import SERVICE, Servicer
from edge_sdk.cloud import voicekin_pb2

_CALL_TIMEOUT_S: Final = 420
"""A stalled RPC releases its slot after this time, which equals gRPC's maximum connection age plus its grace period."""
_HEADERS: Final = ("authorization", "content-type", "connect-protocol-version", "connect-timeout-ms", "x-user-agent")
_ORIGIN: Final = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
_DEFAULT_PORT: Final = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_CAMEL_CASE_BOUNDARY: Final = re.compile(r"(?<=[a-z])(?=[A-Z])")


def create_web_application(servicer: Servicer, interceptor: AdmissionInterceptor, origins: Sequence[str]) -> ASGIApp:
    """Return an ASGI application that serves every method of `servicer` to pages from `origins`."""
    allowed_origins = [_normalize_origin(origin) for origin in origins]
    service = _load_service_descriptor()
    handlers = {
        _CAMEL_CASE_BOUNDARY.sub("_", method.name).lower(): partial(
            _call_unary if method.method_kind == "unary" else _call_streaming, servicer, interceptor, method
        )
        for method in service.methods
    }
    connect_application = ConnectASGIApplication(
        service=SimpleNamespace(**handlers),
        desc=service,
        compressions=(),  # weights barely compress, and compressing them would block the event loop
        read_max_bytes=MAX_REQUEST_BYTES,
        timeout=_CALL_TIMEOUT_S,
    )
    cors_application = CORSMiddleware(
        cast(ASGIApp, connect_application),
        allow_origins=allowed_origins,
        allow_methods=["POST"],
        allow_headers=_HEADERS,
        allow_private_network=True,
        max_age=7200,
    )

    async def check_origin(scope: Scope, receive: Receive, send: Send) -> None:
        """Reject other origins. CORS alone would admit a same-origin request made through DNS rebinding."""
        if Headers(scope=scope).get("origin") in (None, *allowed_origins):
            await cors_application(scope, receive, send)
        else:
            error = {"code": Code.PERMISSION_DENIED.value, "message": "this page's origin is not in --web-origin"}
            await JSONResponse(error, 403)(scope, receive, send)

    return check_origin


def _load_service_descriptor() -> DescService:
    """Convert the descriptor of the generated gRPC code to connectrpc's protobuf runtime."""
    file = FileDescriptorProto.from_binary(SERVICE.file.serialized_pb)
    for message in file.message_type:
        for field in message.field:  # generated Python code omits `json_name`, which that runtime requires
            field.json_name = SERVICE.file.message_types_by_name[message.name].fields_by_name[field.name].json_name
    return cast(DescService, FileDescriptorSet(file=[file]).to_registry().service(SERVICE.full_name))


def _normalize_origin(origin: str) -> str:
    """Return `origin` as browsers send it: in lower case, with no trailing slash and no default port."""
    normalized = origin.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(normalized):
        raise ServiceError(f"{origin!r} is not an origin such as https://app.example: it may have no path and no *")
    return _DEFAULT_PORT.sub(r"\1\2", normalized)


class _ConnectContext:
    """The `RpcContext` of a Connect request."""

    def __init__(self) -> None:
        self._ended: Future[None] = Future()

    def is_active(self) -> bool:
        return not self._ended.done()

    def add_callback(self, callback: Callable[[], None]) -> bool:
        self._ended.add_done_callback(lambda _: callback())
        return self.is_active()

    def cancel(self) -> None:
        self._ended.set_result(None)


async def _call_unary(*arguments: Any) -> Message[Any]:
    async with aclosing(_call_streaming(*arguments)) as stream:
        (response,) = [response async for response in stream]
    return response


async def _call_streaming(
    servicer: Servicer,
    interceptor: AdmissionInterceptor,
    method: DescMethod,
    request: Message[Any],
    request_context: RequestContext[Any, Any],
) -> AsyncGenerator[Message[Any]]:
    """Run the servicer's blocking `method` on the interceptor's thread pool, one response at a time."""
    context, executor = _ConnectContext(), interceptor.get_executor(method.name)

    def generate_responses() -> Iterator[Message[Any]]:
        # connectrpc and gRPC use different protobuf runtimes, so messages are converted through their wire format.
        grpc_request = getattr(voicekin_pb2, method.input.name).FromString(request.to_binary())
        result = getattr(servicer, method.name)(grpc_request, context)
        for response in [result] if method.method_kind == "unary" else result:
            yield method.output.type.from_binary(response.SerializeToString())

    authorization = request_context.request_headers.get("authorization", "")
    responses = interceptor.authorize_and_run(method.name, authorization, generate_responses())
    pending = executor.submit(next, responses, None)
    try:
        while (response := await asyncio.wrap_future(pending)) is not None:
            yield response
            pending = executor.submit(next, responses, None)
    except RpcStatusError as error:
        raise ConnectError(Code[error.code.name.replace("CANCELLED", "CANCELED")], str(error)) from None
    finally:
        context.cancel()
        pending.add_done_callback(lambda _: responses.close())  # a running generator cannot be closed
