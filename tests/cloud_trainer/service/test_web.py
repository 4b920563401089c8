"""The web port, called over the Connect protocol."""

import hashlib
import json
from urllib.parse import urlsplit

import pytest
from google.protobuf.json_format import MessageToDict

from cloud_trainer.service import ServiceError
from cloud_trainer.service.store import Store
from edge_sdk.cloud import CloudClient
from edge_sdk.cloud import voicekin_pb2 as messages
from edge_sdk.errors import CloudError
from tests.cloud_trainer.service.connect_client import call_streaming, call_unary, join_head, open_stream, read_stream

ORIGIN = "https://app.example"
SECRET = bytes(range(32))


@pytest.fixture(scope="module")
def web_server(serve_stub, tmp_path_factory):
    store = f"sqlite:///{tmp_path_factory.mktemp('web') / 'users.db'}"
    with serve_stub(
        web_port=0, web_origins=["HTTPS://App.example:443/", "capacitor://localhost"], store=store
    ) as server:
        yield server


def test_model_is_described_and_downloaded_over_connect(web_server, stub_bundle):
    manifest, files = stub_bundle.export_device_model()
    description = messages.ModelDescription.FromString(call_unary(web_server.web_url, "DescribeModel")[2])
    assert description.manifest == manifest.to_json()
    as_json = call_unary(web_server.web_url, "DescribeModel", b"{}", content_type="application/json")[2]
    assert json.loads(as_json) == MessageToDict(description)
    for data in files.values():
        request = messages.DownloadFileRequest(sha256=hashlib.sha256(data).hexdigest(), offset=3)
        frames, error = call_streaming(web_server.web_url, "DownloadFile", request)
        assert (b"".join(messages.Chunk.FromString(frame).data for frame in frames), error) == (data[3:], None)


def test_connect_and_grpc_share_the_store(web_server, make_request, profiles, bundle_id, is_head_of):
    frames, error = call_streaming(web_server.web_url, "Personalize", make_request(profiles[0], secret=SECRET))
    with CloudClient(web_server.address) as cloud:
        head = cloud.fetch_head(SECRET, bundle_id)
        assert (head.onnx, error) == (join_head(frames), None)
        assert is_head_of(head, profiles[0])
        response = call_unary(
            web_server.web_url, "DeleteRecord", messages.DeleteRecordRequest(secret=SECRET).SerializeToString()
        )
        assert messages.DeleteRecordResponse.FromString(response[2]).store_id == cloud.describe_store().store_id
    fetch = messages.FetchHeadRequest(secret=SECRET, bundle_id=bundle_id)
    assert call_streaming(web_server.web_url, "FetchHead", fetch) == ([], "not_found")


def test_invalid_requests_get_the_same_codes_as_over_grpc(web_server, make_request, profiles, caplog):
    for change, code in (
        ({"profile": b"short"}, "invalid_argument"),
        ({"bundle_id": "unknown"}, "failed_precondition"),
        ({"profile": bytes(2**16)}, "resource_exhausted"),
    ):
        request = make_request(profiles[0])
        request.MergeFrom(messages.PersonalizeRequest(**change))
        assert call_streaming(web_server.web_url, "Personalize", request) == ([], code)
    assert json.loads(call_unary(web_server.web_url, "DescribeStore", b"\xff\xff")[2])["code"] == "invalid_argument"
    assert call_unary(web_server.web_url, "Unknown")[0] == 404
    assert call_unary(web_server.web_url, "DescribeModel", content_type="text/plain")[0] == 415
    assert {record.levelname for record in caplog.records} <= {"INFO"}


def test_only_allowed_origins_may_call(serve_stub, web_server):
    preflight_headers = {
        "access_control_request_method": "POST",
        "access_control_request_headers": "authorization,content-type",
    }
    for origin in (ORIGIN, "capacitor://localhost"):
        for options in ({"http_method": "OPTIONS", **preflight_headers}, {}):
            status, headers, _ = call_unary(web_server.web_url, "DescribeModel", origin=origin, **options)
            assert (status, headers["access-control-allow-origin"]) == (200, origin)
    with serve_stub(web_port=0) as server_without_origins:
        others = "http://app.example", f"{ORIGIN}.other.example", "null", web_server.web_url
        for url, origin in (
            (server_without_origins.web_url, ORIGIN),
            *((web_server.web_url, other) for other in others),
        ):
            for options in ({"http_method": "OPTIONS", **preflight_headers}, {}):
                status, headers, body = call_unary(url, "DescribeModel", origin=origin, **options)
                assert (status, headers["access-control-allow-origin"], b"--web-origin" in body) == (403, None, True)


def test_invalid_web_options_are_rejected(serve_stub, web_server):
    for options, message in (
        ({"web_origins": [ORIGIN]}, "without --web-port"),
        ({"web_port": 0, "web_origins": ["*"]}, "not an origin"),
        ({"web_port": 0, "web_origins": [f"{ORIGIN}/journal"]}, "not an origin"),
        ({"web_port": urlsplit(web_server.web_url).port}, "in use"),
    ):
        with pytest.raises(ServiceError, match=message), serve_stub(**options):
            pass


def test_web_port_requires_the_same_tls_and_tokens(serve_stub, security, tokens):
    with serve_stub(web_port=0, security=security) as server:
        assert server.web_url.startswith("https://")
        for token, status in ((tokens[1], 200), (tokens[1][:-1], 401), ("", 401)):
            response = call_unary(
                server.web_url, "DescribeModel", ca_file=security.tls_certificate, authorization=f"Bearer {token}"
            )
            assert response[0] == status
        with pytest.raises(ConnectionError):
            call_unary(server.web_url, "DescribeModel")


@pytest.mark.usefixtures("short_backoff")
def test_both_ports_share_the_limit_and_the_metrics(
    serve_stub, blocking_personalizer, sqlite_url, make_request, profiles, bundle_id, wait_for_metric
):
    """The request that disconnects is neither fitted nor stored."""
    with serve_stub(
        personalizer=lambda _: blocking_personalizer, web_port=0, max_calls=2, metrics_port=0, store=sqlite_url
    ) as server:
        with open_stream(server.web_url, "Personalize", make_request(profiles[0])) as running_call:
            assert blocking_personalizer.entered.wait(120)
            with open_stream(server.web_url, "Personalize", make_request(profiles[1], secret=SECRET)):
                wait_for_metric(server, 'voicekin_open_calls{method="Personalize"} 2.0')
                assert call_streaming(server.web_url, "Personalize", make_request(profiles[2])) == (
                    [],
                    "resource_exhausted",
                )
                with CloudClient(server.address) as cloud, pytest.raises(CloudError, match="RESOURCE_EXHAUSTED"):
                    cloud.personalize(profiles[2], bundle_id)
            wait_for_metric(server, 'voicekin_calls_total{code="CANCELLED",method="Personalize"} 1.0')
            blocking_personalizer.released.set()
            assert read_stream(running_call)[1] is None
        wait_for_metric(server, 'voicekin_calls_total{code="OK",method="Personalize"} 1.0')
        wait_for_metric(server, 'voicekin_calls_total{code="RESOURCE_EXHAUSTED",method="Personalize"} 5.0')
        wait_for_metric(server, 'voicekin_open_calls{method="Personalize"} 0.0')
    with Store(sqlite_url) as store:
        assert (blocking_personalizer.batch_sizes, store.count_records()) == ([1], 0)
