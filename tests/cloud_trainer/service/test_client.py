"""The client against servers that are down, slow or broken."""

import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import MagicMock

import grpc
import pytest

from edge_sdk.cloud import CloudClient, voicekin_pb2_grpc
from edge_sdk.cloud import voicekin_pb2 as messages
from edge_sdk.errors import CloudError
from edge_sdk.model import load_model_directory

SECRET = bytes(32)


@contextmanager
def connect_to_fake_server(timeout_s=30, **methods):
    servicer, server = voicekin_pb2_grpc.PersonalizationServicer(), grpc.server(ThreadPoolExecutor(4))
    vars(servicer).update(methods)
    voicekin_pb2_grpc.add_PersonalizationServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with CloudClient(f"127.0.0.1:{port}", timeout_s=timeout_s) as cloud:
            yield cloud
    finally:
        server.stop(0).wait()


def make_head_chunk(data, full_data):
    return messages.HeadChunk(
        onnx=messages.Chunk(size=len(full_data), sha256=hashlib.sha256(full_data).hexdigest(), data=data)
    )


@pytest.mark.usefixtures("short_backoff")
def test_unavailable_server_raises_a_one_line_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with CloudClient(address) as cloud, pytest.raises(CloudError, match=rf"^[^\n]*{address} is unavailable[^\n]*$"):
            cloud.describe_model()


def test_deletion_without_a_store_id_is_not_confirmed():
    """A server of format 1 sends this response whether or not it has a store."""
    old = {"DeleteRecord": lambda request, context: messages.DeleteRecordResponse()}
    with connect_to_fake_server(**old) as cloud, pytest.raises(CloudError, match="upgrade it"):
        cloud.delete_record(SECRET)


def test_slow_call_times_out():
    def hang(request, context):
        context.add_callback((cancelled := threading.Event()).set)
        cancelled.wait(60)
        return messages.DeleteRecordResponse()

    with connect_to_fake_server(0.2, DeleteRecord=hang) as cloud, pytest.raises(CloudError, match=r"within 0\.2 s"):
        cloud.delete_record(SECRET)


@pytest.mark.usefixtures("short_backoff")
def test_only_transient_errors_are_retried():
    code = grpc.StatusCode
    codes = [code.RESOURCE_EXHAUSTED, code.UNAVAILABLE, code.CANCELLED, None, code.PERMISSION_DENIED, None]

    def fetch(request, context):
        yield make_head_chunk(b"he", b"head")
        if failure := codes.pop(0):
            context.abort(failure, "two\nlines")
        yield make_head_chunk(b"ad", b"head")

    with connect_to_fake_server(FetchHead=fetch) as cloud:
        assert cloud.fetch_head(SECRET, "bundle").onnx == b"head"
        with pytest.raises(CloudError, match="PERMISSION_DENIED: two lines"):
            cloud.fetch_head(SECRET, "bundle")
    assert codes == [None]


def test_close_cancels_the_open_call_and_rejects_new_ones():
    def close(request, context):
        cloud.close()
        return messages.DeleteRecordResponse()

    with connect_to_fake_server(DeleteRecord=close) as cloud:
        for _ in range(2):
            with pytest.raises(CloudError, match="is closed"):
                cloud.delete_record(SECRET)


@pytest.mark.parametrize("parts", [[], [b"he"], [b"hexd"], [b"head", b"s"]])
def test_corrupt_head_is_rejected(parts):
    with (
        connect_to_fake_server(FetchHead=lambda *_: (make_head_chunk(part, b"head") for part in parts)) as cloud,
        pytest.raises(CloudError, match="checksum"),
    ):
        cloud.fetch_head(SECRET, "bundle")


def test_interrupted_download_resumes(grpc_stub, stub_model_directory, tmp_path):
    sent = []

    def send_one_chunk(request, context):
        chunk = next(grpc_stub.DownloadFile(request))
        chunk.data = chunk.data[: chunk.size // 3 + 1]
        sent.append(len(chunk.data))
        yield chunk
        context.abort(grpc.StatusCode.UNAVAILABLE, "")

    with connect_to_fake_server(
        DescribeModel=lambda request, _: grpc_stub.DescribeModel(request), DownloadFile=send_one_chunk
    ) as cloud:
        manifest, files = load_model_directory(cloud.download_model(tmp_path), "device model")
    assert (manifest, files) == load_model_directory(stub_model_directory, "device model")
    assert sum(sent) == sum(map(len, files.values()))


@pytest.mark.parametrize("parts", [[], [bytes(2**20)] * 20])
def test_corrupt_download_writes_nothing(grpc_stub, tmp_path, parts):
    with (
        connect_to_fake_server(
            DescribeModel=lambda request, _: grpc_stub.DescribeModel(request),
            DownloadFile=lambda *_: (messages.Chunk(data=part) for part in parts),
        ) as cloud,
        pytest.raises(CloudError, match="checksum"),
    ):
        cloud.download_model(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def mock_channels(monkeypatch):
    """Replaces gRPC's channel constructors, so that no connection is made."""
    mocks = {"secure_channel": MagicMock(), "insecure_channel": MagicMock()}
    for name, mock in mocks.items():
        monkeypatch.setattr(grpc, name, mock)
    return mocks


@pytest.mark.parametrize(
    ("address", "insecure", "tls"),
    [
        ("localhost:1", False, False),
        ("127.0.0.1:1", False, False),
        ("[::1]:1", False, False),
        ("voice.example", False, True),
        ("localhost.example:1", False, True),
        ("127.0.0.1.example:1", False, True),
        ("192.0.2.1:1", False, True),
        ("voice.example:1", True, False),
    ],
)
def test_tls_is_the_default_off_loopback(mock_channels, address, insecure, tls):
    CloudClient(address, insecure=insecure)
    assert (mock_channels["secure_channel"].called, mock_channels["insecure_channel"].called) == (tls, not tls)


@pytest.mark.usefixtures("mock_channels")
@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        ("https://voice.example", {}, "HOST:PORT"),
        ("localhost:99999", {}, "HOST:PORT"),
        ("", {}, "HOST:PORT"),
        ("localhost:1", {"token": "token\n"}, "printable ASCII"),
        ("localhost:1", {"root_certificates": "missing.pem"}, "missing.pem: No such file"),
        ("localhost:1", {"root_certificates": b""}, "not in PEM"),
        ("localhost:1", {"root_certificates": b"", "insecure": True}, "not both"),
    ],
)
def test_invalid_arguments_are_rejected_by_the_constructor(address, options, message):
    with pytest.raises(CloudError, match=message):
        CloudClient(address, **options)
