"""Load, health checks, metrics, graceful shutdown and crashes."""

import os
import signal
import sqlite3
import struct
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import grpc
import grpc._server
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from cloud_trainer.personalization import Personalizer
from cloud_trainer.service import ServiceError
from cloud_trainer.service.store import Store, derive_record_key
from edge_sdk.cloud import CloudClient
from edge_sdk.cloud import voicekin_pb2 as messages
from edge_sdk.cloud.voicekin_pb2_grpc import PersonalizationStub
from edge_sdk.errors import CloudError
from tests.cloud_trainer.service.connect_client import call_unary, read_stream, send_request
from tests.support.polling import wait_until

SERVICE = "voicekin.v1.Personalization"
SECRET = bytes(32)


def is_serving(channel):
    response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=SERVICE), timeout=10)
    return response.status == response.SERVING


def is_unavailable(address):
    """The timeout is short, because gRPC can hold a call that arrives during shutdown until the drain ends."""
    try:
        with CloudClient(address, timeout_s=1) as cloud:
            cloud.describe_model()
    except CloudError as error:
        return "is unavailable" in str(error)
    return False


def test_reflection_lists_the_services(stub_server):
    with grpc.insecure_channel(stub_server.address) as channel:
        assert {SERVICE, "grpc.health.v1.Health"} <= set(ProtoReflectionDescriptorDatabase(channel).get_services())


def test_port_in_use_is_rejected(serve_stub, stub_server):
    port = int(stub_server.address.rpartition(":")[2])
    for option in ("port", "metrics_port"):
        with pytest.raises(ServiceError, match="in use"), serve_stub(**{option: port}):
            pass


@pytest.mark.usefixtures("short_backoff")
def test_full_queue_rejects_calls_but_not_health_checks_and_is_fitted_as_one_batch(
    serve_stub, blocking_personalizer, profiles, bundle_id, is_head_of, wait_for_metric
):
    with (
        serve_stub(personalizer=lambda _: blocking_personalizer, max_calls=6, metrics_port=0) as server,
        CloudClient(server.address) as cloud,
        grpc.insecure_channel(server.address) as channel,
        ThreadPoolExecutor(6) as pool,
    ):
        responses = [pool.submit(cloud.personalize, profiles[0], bundle_id)]
        blocking_personalizer.entered.wait(30)
        responses += [pool.submit(cloud.personalize, profile, bundle_id) for profile in profiles[1:6]]
        wait_for_metric(server, 'voicekin_open_calls{method="Personalize"} 6.0')
        with pytest.raises(CloudError, match="RESOURCE_EXHAUSTED"):
            cloud.personalize(profiles[6], bundle_id)
        assert is_serving(channel)
        assert cloud.describe_model().bundle_id == bundle_id

        blocking_personalizer.released.set()
        assert all(
            is_head_of(response.result(), profile) for response, profile in zip(responses, profiles[:6], strict=True)
        )
        assert blocking_personalizer.batch_sizes == [1, 5]
        for line in (
            'voicekin_calls_total{code="OK",method="Personalize"} 6.0',
            'voicekin_calls_total{code="RESOURCE_EXHAUSTED",method="Personalize"} 4.0',
            'voicekin_open_calls{method="Personalize"} 0.0',
            f'voicekin_heads_total{{bundle="{bundle_id}"}} 6.0',
        ):
            wait_for_metric(server, line)


def test_abandoned_download_releases_its_slot(serve_stub, stub_model_directory, tmp_path):
    def interrupt(completed, total):
        if completed > total / 2:
            raise InterruptedError

    with serve_stub(max_calls=1) as server, CloudClient(server.address) as cloud:
        for _ in range(3):
            with pytest.raises(InterruptedError):
                cloud.download_model(tmp_path, on_progress=interrupt)
        cloud.download_model(tmp_path)
    assert (tmp_path / "manifest.json").read_text() == (stub_model_directory / "manifest.json").read_text()


def test_cancelled_call_is_neither_fitted_nor_stored(
    serve_stub, blocking_personalizer, sqlite_url, make_request, profiles, wait_for_metric
):
    request = make_request(profiles[0], secret=SECRET)
    with (
        serve_stub(personalizer=lambda _: blocking_personalizer, store=sqlite_url, metrics_port=0) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        running_call = PersonalizationStub(channel).Personalize(request)
        assert blocking_personalizer.entered.wait(120)
        queued_call = PersonalizationStub(channel).Personalize(request)
        wait_for_metric(server, 'voicekin_open_calls{method="Personalize"} 2.0')
        running_call.cancel()
        queued_call.cancel()
        wait_for_metric(server, 'voicekin_open_calls{method="Personalize"} 1.0')
        blocking_personalizer.released.set()
    with Store(sqlite_url) as store:
        assert (blocking_personalizer.batch_sizes, store.count_records()) == ([1], 0)


@pytest.mark.usefixtures("short_backoff")
def test_failing_store_acknowledges_no_write(serve_stub, sqlite_url, tmp_path, profiles, bundle_id, is_head_of):
    with serve_stub(store=sqlite_url) as server, CloudClient(server.address) as cloud:
        with closing(sqlite3.connect(tmp_path / "users.db")) as database:
            database.execute("DROP TABLE voicekin_records")
        with pytest.raises(CloudError, match="store failed"):
            cloud.personalize(profiles[0], bundle_id, secret=SECRET)
        with pytest.raises(CloudError, match="store failed"):
            cloud.delete_record(SECRET)
        assert is_head_of(cloud.personalize(profiles[0], bundle_id), profiles[0])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.usefixtures("short_backoff")
def test_sigterm_drains_both_ports_and_rejects_new_calls(
    start_server_process, tmp_path, stub_bundle_directory, newer_bundle, profiles, make_request
):
    newer_bundle.save(tmp_path / "newer")
    bundles = "--bundle", tmp_path / "newer", "--bundle", stub_bundle_directory, "--bundle", "starter"
    process, address = start_server_process(*bundles, "--neighbours", 3, "--web-port", 0)
    web_url, request = process.stdout.readline().split()[2], make_request(profiles[0]).SerializeToString()
    envelope = struct.pack(">BI", 0, len(request)) + request
    headers = {"content-type": "application/connect+proto", "content-length": len(envelope)}
    with grpc.insecure_channel(address) as channel, send_request(web_url, "Personalize", None, headers) as web_call:
        assert call_unary(web_url, "DescribeModel")[0] == 200  # so the server has read the earlier request's headers
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING

        def upload_during_shutdown():
            assert is_serving(channel)  # on the same connection, so the server has seen this call
            process.send_signal(signal.SIGTERM)
            assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
            watch.cancel()
            wait_until(lambda: is_unavailable(address))
            yield request

        frames = list(channel.stream_stream(f"/{SERVICE}/Personalize")(upload_during_shutdown()))
        web_call.send(envelope)
        assert read_stream(web_call) == (frames, None)
    chunks = map(messages.HeadChunk.FromString, frames)
    assert {(chunk.newest_bundle_id, len(chunk.neighbours)) for chunk in chunks} == {
        (newer_bundle.manifest.bundle_id, 3)
    }
    assert process.wait(30) == 0, (tmp_path / "serve.log").read_text()
    assert "method=Personalize code=OK" in (tmp_path / "serve.log").read_text().partition("Draining")[2]
    assert "127.0.0.1" not in (tmp_path / "serve.log").read_text()


def test_grpc_holds_no_tensors_once_the_server_has_stopped(serve_stub, monkeypatch, profiles, bundle_id):
    """Otherwise its daemon thread could free them during interpreter shutdown, which aborts the process."""
    references, retained = [], []
    add_callback = grpc._server._Context.add_callback

    class TrackedPersonalizer(Personalizer):
        def fit(self, profiles):
            fitted = super().fit(profiles)
            references.extend(map(weakref.ref, (self, *fitted)))
            return fitted

    def retain_callback(context, callback):
        retained.append(callback)
        return add_callback(context, callback)

    monkeypatch.setattr(grpc._server._Context, "add_callback", retain_callback)
    monkeypatch.setattr(
        grpc._server, "_serve", lambda state, poll=grpc._server._serve: (retained.append(state), poll(state))
    )
    with serve_stub(personalizer=TrackedPersonalizer) as server, CloudClient(server.address) as cloud:
        cloud.personalize(profiles[0], bundle_id)
    assert (len(retained), [reference() for reference in references]) == (2, [None, None])


def test_every_acknowledged_record_survives_kill_9_under_load(
    start_server_process, stub_bundle_directory, sqlite_url, profiles, bundle_id
):
    process, address = start_server_process("--bundle", stub_bundle_directory, "--store", sqlite_url, "--steps", 2)
    users, acknowledged = count(), []

    def send_requests():
        with CloudClient(address) as cloud, suppress(CloudError):
            for user in users:
                cloud.personalize(profiles[user % len(profiles)], bundle_id, secret=user.to_bytes(32))
                acknowledged.append(user)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(send_requests)
        try:
            wait_until(lambda: len(acknowledged) >= 100)
        finally:
            process.kill()
    with Store(sqlite_url) as store:
        for user in acknowledged:
            assert store.get(derive_record_key(user.to_bytes(32))).profile == profiles[user % len(profiles)].to_bytes()


def test_keepalive_pings_do_not_end_a_slow_call(serve_stub, blocking_personalizer, make_request, profiles, monkeypatch):
    monkeypatch.setattr("cloud_trainer.service.server._MIN_PING_INTERVAL_MS", 50)
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    with (
        serve_stub(personalizer=lambda _: blocking_personalizer) as server,
        grpc.insecure_channel(server.address, options) as channel,
    ):
        call = PersonalizationStub(channel).Personalize(make_request(profiles[0]))
        time.sleep(6)  # gRPC's default ping policy ends this call after 4 s
        blocking_personalizer.released.set()
        assert list(call)
