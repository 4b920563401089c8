import logging
from dataclasses import replace
from pathlib import Path

import grpc
import pytest
from click.testing import CliRunner
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from cloud_trainer.cli import main
from cloud_trainer.personalization import Personalizer
from cloud_trainer.service import Security, ServiceError
from edge_sdk.cloud import CloudClient
from edge_sdk.errors import CloudError


def test_calls_require_a_token_and_health_checks_do_not(
    serve_stub, security, tokens, profiles, bundle_id, is_head_of, caplog
):
    caplog.set_level(logging.INFO)
    ca_file = security.tls_certificate
    with serve_stub(security=security) as server:
        for token in tokens:
            with CloudClient(server.address, token=token, root_certificates=ca_file) as cloud:
                assert is_head_of(cloud.personalize(profiles[0], bundle_id), profiles[0])
        for token in (None, tokens[0][:-1]):
            with CloudClient(server.address, token=token, root_certificates=ca_file) as cloud:
                for call in (cloud.describe_model, lambda: cloud.delete_record(bytes(32))):
                    with pytest.raises(CloudError, match="UNAUTHENTICATED"):
                        call()
        with grpc.secure_channel(server.address, grpc.ssl_channel_credentials(ca_file.read_bytes())) as channel:
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                ProtoReflectionDescriptorDatabase(channel).get_services()
    assert caplog.text.count("method=Personalize code=OK") == 2
    assert "0123456" not in caplog.text


@pytest.mark.usefixtures("short_backoff")
def test_the_client_verifies_the_issuer_and_the_name(serve_stub, security, tokens, create_certificate, tmp_path):
    other = create_certificate("other", "DNS:voice.example")
    for served, ca_file, reason in (
        (security, other["tls_certificate"], "CERTIFICATE_VERIFY_FAILED"),
        (replace(security, **other), other["tls_certificate"], "(?i)hostname verification|not in peer certificate"),
        (security, None, "unavailable"),
    ):
        with (
            serve_stub(security=served) as server,
            CloudClient(server.address, token=tokens[0], root_certificates=ca_file) as cloud,
            pytest.raises(CloudError, match=reason),
        ):
            cloud.describe_model()


def test_public_address_requires_tls_and_tokens_or_a_proxy(security, monkeypatch):
    for sufficient in (security, Security(behind_proxy=True)):
        sufficient.check_host("0.0.0.0")
    for insufficient in (replace(security, token_file=None), Security(token_file=security.token_file)):
        for host in ("0.0.0.0", "::", "", "voice.example"):
            with pytest.raises(ServiceError, match="needs TLS and tokens"):
                insufficient.check_host(host)
    monkeypatch.delattr(grpc, "server")  # nothing can listen, even if the guard fails
    result = CliRunner().invoke(main, ["serve", "--host", "0.0.0.0"])
    assert (result.exit_code, result.output.count("\n"), "--behind-proxy" in result.output) == (1, 1, True)


def test_invalid_keys_and_tokens_are_rejected(serve_stub, security, tokens, create_certificate, tmp_path):
    (tmp_path / "empty").write_text("# none yet\n")
    (tmp_path / "short").write_text(f"{tokens[0]}\nhunter2\n")
    for change, message in (
        ({"tls_key": None}, "both a certificate and its key"),
        ({"tls_key": create_certificate("other", "IP:127.0.0.1")["tls_key"]}, "not a PEM certificate and its"),
        ({"tls_key": Path("missing")}, "No such file"),
        ({"token_file": Path("missing")}, "No such file"),
        ({"token_file": tmp_path / "empty"}, "contains no token"),
        ({"token_file": tmp_path / "short"}, "short:2: a token is 16 or more"),
    ):
        with pytest.raises(ServiceError, match=message), serve_stub(security=replace(security, **change)):
            pass


def test_internal_error_leaks_no_profile_value(serve_stub, profiles, bundle_id, caplog):
    class FailingPersonalizer(Personalizer):
        def fit(self, profiles):
            raise ArithmeticError(profiles[0].mean[0])

    with serve_stub(personalizer=FailingPersonalizer) as server, CloudClient(server.address) as cloud:
        with pytest.raises(CloudError, match="INTERNAL") as raised:
            cloud.personalize(profiles[0], bundle_id)
        assert cloud.describe_model().bundle_id == bundle_id
    assert "ArithmeticError" in caplog.text
    assert str(profiles[0].mean[0]) not in caplog.text + str(raised.value)
