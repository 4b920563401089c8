"""The server's environment variables, and the deployment files that set them."""

import re
import socket
from pathlib import Path

import grpc
import pytest
import yaml
from click.testing import CliRunner

from cloud_trainer.cli import main
from edge_sdk.cloud import CloudClient
from edge_sdk.errors import CloudError

ROOT = Path(__file__).parents[3]
VARIABLE = re.compile(r"VOICEKIN_(?:SERVE_\w+|STORE)")


@pytest.fixture(scope="module")
def help_text():
    return CliRunner().invoke(main, ["serve", "--help"], terminal_width=500, max_content_width=500).output


def test_every_option_has_a_variable_named_after_it(help_text):
    options = set(re.findall(r"^  --([a-z-]+)", help_text, re.MULTILINE)) - {"help", "store"}
    expected = {f"VOICEKIN_SERVE_{option.upper().replace('-', '_')}" for option in options}
    assert len(expected) > 20
    assert set(VARIABLE.findall(help_text)) == {*expected, "VOICEKIN_STORE"}


@pytest.mark.parametrize("file", ["Dockerfile", "compose.yaml", "docs/operations.md"])
def test_deployment_files_use_only_existing_variables(help_text, file):
    actual = set(VARIABLE.findall((ROOT / file).read_text(encoding="utf-8")))
    assert actual
    assert actual <= set(VARIABLE.findall(help_text))


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"MAX_CALLS": "many"}, "VOICEKIN_SERVE_MAX_CALLS"),
        ({"BEHIND_PROXY": "perhaps"}, "VOICEKIN_SERVE_BEHIND_PROXY"),
        ({"HOST": "0.0.0.0", "BEHIND_PROXY": "false"}, "needs TLS and tokens"),
        ({"HOST": "0.0.0.0", "BEHIND_PROXY": ""}, "needs TLS and tokens"),
    ],
)
def test_invalid_variable_is_rejected(variables, reason, monkeypatch):
    monkeypatch.delattr(grpc, "server")  # nothing can listen, even if the check fails
    environment = {f"VOICEKIN_SERVE_{name}": value for name, value in variables.items()}
    result = CliRunner().invoke(main, ["serve", "--port", "0"], env=environment)
    assert result.exit_code
    assert reason in result.stderr


def test_compose_environment_starts_a_server_with_tls_and_tokens(
    start_server_process, security, tokens, sqlite_url, stub_bundle_directory, profiles, bundle_id, monkeypatch
):
    """The test substitutes its own secrets, store and ports, the last by command-line options."""
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["server"]
    files = {"certificate": security.tls_certificate, "key": security.tls_key, "tokens": security.token_file}
    mounted = {f"/run/secrets/{name}": str(files[name]) for name in service["secrets"]}
    variables = {name: mounted.get(value, value) for name, value in service["environment"].items()}
    variables |= {
        "VOICEKIN_STORE": sqlite_url,
        "VOICEKIN_SERVE_WEB_ORIGIN": "https://one.example https://two.example",
        "VOICEKIN_SERVE_NEIGHBOURS": "3",
        "VOICEKIN_PORT": "tcp://127.0.0.1:50051",  # as Kubernetes sets it beside a service called voicekin
    }
    for name in filter(lambda name: name.startswith("VOICEKIN"), variables):
        monkeypatch.setenv(name, variables[name])

    process, address = start_server_process("--bundle", stub_bundle_directory, "--web-port", 0)
    web_line = process.stdout.readline()
    assert web_line.endswith("https://one.example, https://two.example\n")
    port = re.search(r"https://127.0.0.1:(\d+)", web_line)[1]
    assert port != variables["VOICEKIN_SERVE_WEB_PORT"]
    socket.create_connection(("127.0.0.1", port)).close()
    with CloudClient(address, root_certificates=security.tls_certificate, token=tokens[0]) as cloud:
        assert len(cloud.personalize(profiles[0], bundle_id, secret=bytes(32)).neighbours) == 3
        assert cloud.describe_store(bytes(32)).holds_record
    tokenless = CloudClient(address, root_certificates=security.tls_certificate)
    with tokenless, pytest.raises(CloudError, match="UNAUTHENTICATED"):
        tokenless.describe_model()
