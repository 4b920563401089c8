"""The RPC methods, called through `CloudClient`."""

import base64
import hashlib
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import grpc
import pytest

from cloud_trainer.personalization import Personalizer, PersonalWeights
from cloud_trainer.service import serve
from cloud_trainer.service.store import Record, Store, derive_record_key
from edge_sdk.cloud import CloudClient
from edge_sdk.cloud import voicekin_pb2 as messages
from edge_sdk.errors import CloudError, ModelError
from edge_sdk.model import load_model_directory
from tests.support.profiles import run_head

ALICE, BOB = b"a" * 32, b"b" * 32
PROTOS = Path(__file__).parents[3] / "protos"


def test_download_equals_the_exported_model_and_skips_present_files(
    cloud, stub_model_directory, newer_bundle, tmp_path
):
    manifest, files = load_model_directory(stub_model_directory, "device model")
    total, first_progress, repeat_progress, update_progress = sum(map(len, files.values())), [], [], []
    assert cloud.describe_model() == manifest
    directory = cloud.download_model(str(tmp_path / "model"), on_progress=lambda *step: first_progress.append(step))
    assert load_model_directory(directory, "device model") == (manifest, files)
    assert (first_progress[0], first_progress[-1], first_progress) == (
        (0, total),
        (total, total),
        sorted(first_progress),
    )
    cloud.download_model(directory, on_progress=lambda *step: repeat_progress.append(step))
    assert repeat_progress == [(total, total)]

    with serve([newer_bundle]) as server, CloudClient(server.address) as updated:
        updated.download_model(directory, on_progress=lambda *step: update_progress.append(step))
    assert update_progress[0][0] == total - len(files["head.onnx"])
    assert load_model_directory(directory, "device model") == newer_bundle.export_device_model()


def test_download_repairs_a_corrupt_file_and_rejects_a_foreign_directory(cloud, tmp_path):
    head = next(cloud.download_model(tmp_path).glob("head-*"))
    content = head.read_bytes()
    head.write_bytes(b"corrupt")
    cloud.download_model(tmp_path)
    assert head.read_bytes() == content
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(ModelError, match="will not write"):
        cloud.download_model(tmp_path)


def test_personalize_returns_the_head_of_the_uploaded_profile(cloud, bundle_id, profiles, is_head_of):
    head = cloud.personalize(profiles[3], bundle_id)
    assert is_head_of(head, profiles[3])
    assert not is_head_of(head, profiles[4])
    assert (head.neighbours[0], head.newest_bundle_id) == ("speaker-4", bundle_id)
    assert len(profiles[3].to_bytes()) < head.uploaded_bytes <= 2000
    assert len(head.onnx) <= 512_000


def test_head_may_exceed_the_grpc_message_limit(serve_stub, profiles, bundle_id):
    large_head = bytes(range(256)) * 80_000

    class LargeHeadPersonalizer(Personalizer):
        def head(self, weights):
            return large_head

    with serve_stub(personalizer=LargeHeadPersonalizer) as server, CloudClient(server.address) as cloud:
        assert cloud.personalize(profiles[0], bundle_id).onnx == large_head


def test_weights_too_large_to_store_are_refitted_on_each_fetch(
    serve_stub, sqlite_url, profiles, bundle_id, monkeypatch
):
    monkeypatch.setattr(PersonalWeights, "to_bytes", lambda _: bytes(8000))
    with serve_stub(store=sqlite_url) as server, CloudClient(server.address) as cloud, Store(sqlite_url) as store:
        head = cloud.personalize(profiles[0], bundle_id, secret=ALICE)
        assert store.get(derive_record_key(ALICE)).weights is None
        assert cloud.fetch_head(ALICE, bundle_id).onnx == head.onnx


def test_corrupt_stored_weights_are_refitted(serve_stub, sqlite_url, profiles, bundle_id, is_head_of):
    with serve_stub(store=sqlite_url) as server, CloudClient(server.address) as cloud, Store(sqlite_url) as store:
        store.put(Record(derive_record_key(ALICE), profiles[0].space_id, profiles[0].to_bytes(), bundle_id, b"corrupt"))
        assert is_head_of(cloud.fetch_head(ALICE, bundle_id), profiles[0])


def test_unknown_bundle_or_space_is_rejected(cloud, profiles, bundle_id):
    with pytest.raises(ModelError, match=f"'gone' is not served: download the model of {bundle_id}"):
        cloud.personalize(profiles[0], "gone")
    with pytest.raises(ModelError, match="made for another model"):
        cloud.personalize(replace(profiles[0], space_id="other"), bundle_id)


def test_store_methods_fail_without_a_store(cloud, profiles, bundle_id):
    with pytest.raises(CloudError, match="has no store"):
        cloud.personalize(profiles[0], bundle_id, secret=ALICE)
    with pytest.raises(CloudError, match="has no store"):
        cloud.fetch_head(ALICE, bundle_id)
    with pytest.raises(CloudError, match="has no store"):
        cloud.delete_record(ALICE)


def test_secret_accesses_only_its_own_record(serve_stub, store_url, profiles, bundle_id, is_head_of):
    with serve_stub(store=store_url) as server, CloudClient(server.address) as cloud, Store(store_url) as store:
        cloud.personalize(profiles[0], bundle_id)
        assert store.count_records() == 0
        for profile in (profiles[0], profiles[1], profiles[1]):
            sent = cloud.personalize(profile, bundle_id, secret=ALICE)
        cloud.personalize(profiles[2], bundle_id, secret=BOB)
        assert (store.count_records(), sent.uploaded_bytes <= 2000) == (2, True)
        assert store.get(hashlib.sha256(ALICE).digest()).profile == profiles[1].to_bytes()
        assert store.get(derive_record_key(ALICE)).bundle_id == bundle_id
        assert cloud.fetch_head(ALICE, bundle_id).onnx == sent.onnx

        with pytest.raises(CloudError, match="never held"):
            cloud.delete_record(derive_record_key(BOB))  # the key is all that a copy of the database reveals
        cloud.delete_record(ALICE)
        cloud.delete_record(ALICE)
        with pytest.raises(CloudError, match="NOT_FOUND"):
            cloud.fetch_head(ALICE, bundle_id)
        assert is_head_of(cloud.fetch_head(BOB, bundle_id), profiles[2])
        with pytest.raises(CloudError, match="secret must have 32 bytes, not 4"):
            cloud.personalize(profiles[0], bundle_id, secret=b"1234")


def test_stored_profile_yields_heads_for_old_and_new_bundles(sqlite_url, stub_bundle, newer_bundle, profiles):
    old_id, new_id = stub_bundle.manifest.bundle_id, newer_bundle.manifest.bundle_id
    with serve([newer_bundle, stub_bundle], store=sqlite_url) as server, CloudClient(server.address) as cloud:
        old = cloud.personalize(profiles[0], old_id, secret=ALICE)
        assert old.newest_bundle_id == cloud.describe_model().bundle_id == new_id != old_id
        new = cloud.fetch_head(ALICE, new_id)
        assert new.neighbours == old.neighbours
        assert (run_head(new.onnx, newer_bundle) - run_head(old.onnx)).mean() > 0.05

        with Store(sqlite_url) as store:
            (batch_weights,) = Personalizer(newer_bundle).fit([profiles[5]])
            store.save_weights(new_id, [(store.get(derive_record_key(ALICE)), batch_weights.to_bytes())])
            store.put(Record(derive_record_key(BOB), "an older space", b""))
        assert cloud.fetch_head(ALICE, old_id).onnx == old.onnx
        assert cloud.fetch_head(ALICE, new_id).onnx == Personalizer(newer_bundle).head(batch_weights)
        with pytest.raises(ModelError, match="personalize again"):
            cloud.fetch_head(BOB, new_id)


def test_malformed_calls_get_specific_status_codes(stub_server, grpc_stub, cloud):
    sha256 = cloud.describe_model().files["head.onnx"]
    with grpc.insecure_channel(stub_server.address) as channel:
        raw = channel.stream_stream("/voicekin.v1.Personalization/Personalize")
        calls = [
            raw(iter([b"\xff\xff"])),
            raw(iter([])),
            raw(iter([bytes(2**17)])),
            grpc_stub.DownloadFile(messages.DownloadFileRequest(sha256="0" * 64)),
            grpc_stub.DownloadFile(messages.DownloadFileRequest(sha256=sha256, offset=2**63)),
        ]
        codes = [call.code().name for call in calls]
    assert codes == ["INVALID_ARGUMENT", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "NOT_FOUND", "OUT_OF_RANGE"]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
@pytest.mark.parametrize("schema", [["-import-path", PROTOS, "-proto", "voicekin/v1/voicekin.proto"], []])
def test_grpcurl_works_with_the_proto_file_or_reflection(stub_server, cloud, profiles, schema):
    def call(method, **request):
        target = stub_server.address, f"voicekin.v1.Personalization/{method}"
        command = ["grpcurl", "-plaintext", *schema, "-d", json.dumps(request), *target]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return json.loads("[" + output.replace("}\n{", "},{") + "]")

    manifest = json.loads(call("DescribeModel")[0]["manifest"])
    profile = base64.b64encode(profiles[0].to_bytes()).decode()
    chunks = call("Personalize", bundle_id=manifest["bundle_id"], space_id=manifest["space_id"], profile=profile)
    onnx = b"".join(base64.b64decode(chunk["onnx"]["data"]) for chunk in chunks)
    assert onnx == cloud.personalize(profiles[0], manifest["bundle_id"]).onnx
