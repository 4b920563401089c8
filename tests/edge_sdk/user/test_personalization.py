"""What is uploaded, and how a personal head is installed."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from edge_sdk import CloudError, EnrolmentError, ModelError
from edge_sdk.model import compute_profile
from tests.edge_sdk.user.helpers import enroll, execute_sql, push_clips, score
from tests.support import SAMPLE_RATE, make_utterances
from tests.support.stub_model import build_stub_bundle


def test_a_personal_head_is_used_at_once_by_open_streams_and_other_handles(stub_recognizer, user, cloud):
    *clips, test_clip = make_utterances(24, scores=(0.4, 0, 0), duration_s=9)
    stream = stub_recognizer.user(user.folder).stream(sample_rate=SAMPLE_RATE)
    assert enroll(user, clips).ready
    result = user.personalize(cloud)
    assert (result.uploaded_bytes < 2048, result.newer_bundle) == (True, False)
    (personal,) = push_clips(stream, [test_clip])
    assert (personal.scored_by, personal.valence < 0.3) == ("personal", True)
    user.use_base_model()
    assert push_clips(stream, [test_clip])[0].valence == pytest.approx(0.4, abs=0.02)
    assert (user.status().head, user.status().head_is_stale, user.status().progress.ready) == ("base", False, True)


def test_personalizing_too_early_sends_nothing(user, target_clips, cloud):
    with pytest.raises(EnrolmentError, match="nothing is enrolled"):
        user.personalize(cloud)
    enroll(user, target_clips[:4])
    with pytest.raises(EnrolmentError, match="16 s of 200 s"):
        user.personalize(cloud)
    with pytest.raises(EnrolmentError, match=r"needs 5 segments.*has 4"):
        user.personalize(cloud, early=True)
    assert cloud.profiles == []
    enroll(user, target_clips[4])
    user.personalize(cloud, early=True)
    assert user.status().personalized


def test_the_first_upload_is_the_profile_of_the_enrolment(enrolled_user, target_clips, cloud):
    result, projection = enrolled_user.personalize(cloud, early=True), enrolled_user.model.projection
    coordinates = projection.project(np.array([score(enrolled_user, clip).features for clip in target_clips[:6]]))[0]
    expected = compute_profile(projection, coordinates, np.full(6, 4)).to_bytes()
    assert (cloud.profiles, cloud.secret) == ([expected], None)
    assert result.uploaded_bytes < len(expected) + 64


def test_the_profile_changes_and_the_head_is_stale_only_after_100_s_of_new_speech(enrolled_user, target_clips, cloud):
    user, staleness = enrolled_user, []
    for clips in [], target_clips[6:30], target_clips[30:31], target_clips[31:35]:
        enroll(user, clips)
        staleness.append(user.status().head_is_stale)
        user.personalize(cloud, early=True)
    assert staleness == [False, False, True, False]
    assert cloud.profiles[0] == cloud.profiles[1] != cloud.profiles[2] == cloud.profiles[3]
    assert user.status().new_segments == 4
    projection = user.model.projection
    coordinates = projection.project(np.array([score(user, clip).features for clip in target_clips[:31]]))[0]
    assert cloud.profiles[2] != compute_profile(projection, coordinates, np.full(31, 4)).to_bytes()  # it has noise


def test_neither_a_failed_call_nor_a_removal_changes_the_profile(enrolled_user, target_clips, unreachable_cloud, cloud):
    with pytest.raises(CloudError):
        enrolled_user.personalize(unreachable_cloud, early=True)
    enroll(enrolled_user, target_clips[6])
    assert enrolled_user.remove_segments([score(enrolled_user, target_clips[0])]) == 1
    enrolled_user.personalize(cloud, early=True)
    assert cloud.profiles == unreachable_cloud.profiles


def test_a_reset_makes_the_head_stale_and_the_next_profile_new(enrolled_user, impostor_clips, cloud):
    enrolled_user.personalize(cloud, early=True)
    enrolled_user.reset_enrolment()
    enroll(enrolled_user, impostor_clips[:5])
    assert (enrolled_user.status().head, enrolled_user.status().head_is_stale) == ("personal", True)
    enrolled_user.personalize(cloud, early=True)
    assert (cloud.profiles[0] != cloud.profiles[1], enrolled_user.status().head_is_stale) == (True, False)


def test_scoring_continues_while_the_server_is_down(enrolled_user, target_clips, cloud, unreachable_cloud):
    enrolled_user.personalize(cloud, early=True)
    before = score(enrolled_user, target_clips[9]), enrolled_user.status()
    with pytest.raises(CloudError, match=unreachable_cloud.address) as raised:
        enrolled_user.personalize(unreachable_cloud, early=True)
    assert "\n" not in str(raised.value)
    assert (score(enrolled_user, target_clips[9]), enrolled_user.status()) == before


def replace_weights(graph):
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            tensor.raw_data = np.full(len(tensor.raw_data) // 2, 0.5, np.float16).tobytes()
    return model.SerializeToString()


def externalize_weights(graph):
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load_from_string(graph), "head.onnx", **options)
    return onnx.load("head.onnx", load_external_data=False).SerializeToString()


def get_other_bundles_head(_):
    return build_stub_bundle(score_offset=0.2).export_device_model()[1]["head.onnx"]


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda graph: graph[:500], "ONNX"),
        (replace_weights, "corrupt"),
        (externalize_weights, "external"),
        (get_other_bundles_head, "made for bundle"),
    ],
)
def test_an_invalid_head_is_never_used(
    stub_recognizer, enrolled_user, target_clips, cloud, monkeypatch, tmp_path, caplog, corrupt, cause
):
    monkeypatch.chdir(tmp_path)
    enrolled_user.personalize(cloud, early=True)
    expected = score(enrolled_user, target_clips[9])
    invalid, send = corrupt(execute_sql(enrolled_user, "SELECT onnx FROM heads")[0][0]), cloud.personalize
    cloud.personalize = lambda *arguments, **options: replace(send(*arguments, **options), onnx=invalid)
    with pytest.raises(ModelError, match=cause):
        enrolled_user.personalize(cloud, early=True)
    assert score(stub_recognizer.user(enrolled_user.folder), target_clips[9]) == expected

    execute_sql(enrolled_user, "UPDATE heads SET onnx = ?", invalid)
    reopened = stub_recognizer.user(enrolled_user.folder)
    assert score(reopened, target_clips[9]) == score(stub_recognizer, target_clips[9])
    assert (reopened.status().head, reopened.status().head_is_stale, len(caplog.messages)) == ("damaged", True, 1)


def test_a_stored_record_returns_the_head_without_an_upload(enrolled_user, target_clips, storing_cloud):
    with pytest.raises(EnrolmentError, match="no stored record"):
        enrolled_user.fetch_head(storing_cloud)
    enrolled_user.personalize(storing_cloud, early=True, store=True)
    expected = score(enrolled_user, target_clips[9])
    enrolled_user.use_base_model()
    assert enrolled_user.fetch_head(storing_cloud).uploaded_bytes < 100
    assert score(enrolled_user, target_clips[9]) == expected
    assert (enrolled_user.status().stored_at, enrolled_user.status().head_is_stale) == ((storing_cloud.address,), False)
