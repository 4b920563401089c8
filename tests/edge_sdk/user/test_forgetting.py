"""`forget` erases a user, and nothing that is in progress recreates them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_sdk import CloudError, EnrolmentError
from tests.edge_sdk.user.helpers import enroll, get_database_path, is_on_disk, push_clips, score, simulate_full_disk
from tests.support import SAMPLE_RATE, concatenate_clips


def test_forget_erases_the_directory_and_the_record(stub_recognizer, enrolled_user, target_clips, storing_cloud):
    enrolled_user.personalize(storing_cloud, early=True, store=True)
    for name in ".0123456789abcdef.voicekin-partial", "voicekin-user.sqlite-journal":
        (enrolled_user.folder / name).write_bytes(bytes(100))  # as a killed process leaves them
    enrolled_user.forget(storing_cloud)
    enrolled_user.forget()
    assert not enrolled_user.folder.exists()
    assert score(enrolled_user, target_clips[9]) == score(stub_recognizer, target_clips[9])
    with pytest.raises(CloudError, match="NOT_FOUND"):
        storing_cloud.fetch_head(storing_cloud.secret, stub_recognizer.model.manifest.bundle_id)


@pytest.mark.parametrize("names", [(), ("memo.wav", "head.onnx", "voicekin-notes.txt", "voicekin-head-copy.onnx")])
def test_forget_leaves_the_apps_files(stub_recognizer, target_clips, cloud, unreachable_cloud, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text(name)
    user = stub_recognizer.user(tmp_path)
    enroll(user, target_clips[:5])
    user.personalize(cloud, early=True)
    user.forget(unreachable_cloud)  # nothing was stored, so no server is needed
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: name for name in names}


def test_forget_works_on_a_full_disk(enrolled_user):
    with simulate_full_disk():
        enrolled_user.forget()
    assert not enrolled_user.folder.exists()


def test_only_the_secret_remains_until_its_store_confirms(
    enrolled_user, target_clips, storing_cloud, cloud, unreachable_cloud
):
    enrolled_user.personalize(storing_cloud, early=True, store=True)
    segment = score(enrolled_user, target_clips[0])
    for other in (None, unreachable_cloud, cloud):
        with pytest.raises(CloudError, match="erased, but not the record"):
            enrolled_user.forget(other)
        status = enrolled_user.status()
        assert (is_on_disk(enrolled_user, segment), status.head, status.stored_at) == (
            False,
            "base",
            (storing_cloud.address,),
        )
    enrolled_user.forget(storing_cloud)
    assert not enrolled_user.folder.exists()


def test_the_secret_is_saved_before_it_is_sent_and_can_be_abandoned(enrolled_user, storing_cloud, unreachable_cloud):
    storing_cloud.personalize = unreachable_cloud.personalize  # the server fails after describing its store
    with pytest.raises(CloudError):
        enrolled_user.personalize(storing_cloud, early=True, store=True)
    assert unreachable_cloud.secret in get_database_path(enrolled_user).read_bytes()
    enrolled_user.forget(unreachable_cloud, abandon_record=True)
    assert not enrolled_user.folder.exists()


def test_a_slow_upload_blocks_no_enrolment_and_does_not_outlive_forget(enrolled_user, target_clips, storing_cloud):
    started, may_finish, send = threading.Event(), threading.Event(), storing_cloud.personalize

    def send_slowly(*arguments, **options):
        started.set()
        assert may_finish.wait(30)
        return send(*arguments, **options)

    storing_cloud.personalize = send_slowly
    with ThreadPoolExecutor(2) as executor:
        upload = executor.submit(enrolled_user.personalize, storing_cloud, early=True, store=True)
        assert started.wait(30)
        assert enroll(enrolled_user, target_clips[6]).segments == 7
        forgetting = executor.submit(enrolled_user.forget, storing_cloud)
        may_finish.set()
        upload.result(), forgetting.result()
    assert not enrolled_user.folder.exists()
    with pytest.raises(CloudError, match="NOT_FOUND"):
        storing_cloud.fetch_head(storing_cloud.secret, enrolled_user.model.manifest.bundle_id)


@pytest.mark.parametrize("pushed_count", [0, 2])
def test_an_open_stream_does_not_recreate_a_forgotten_user(stub_recognizer, user, target_clips, pushed_count, caplog):
    stream = user.stream(sample_rate=SAMPLE_RATE, enroll=True)
    for clip in target_clips[:pushed_count]:
        push_clips(stream, [clip])
    stub_recognizer.user(user.folder).forget()
    assert len(push_clips(stream, target_clips[2:4])) == 2
    assert (user.folder.exists(), len(caplog.messages)) == (False, 1)
    assert enroll(user, target_clips[4]).segments == 1
    push_clips(stream, target_clips[5:6])
    assert (user.status().progress.segments, user.status().history) == (1, 0)


def test_a_stream_stops_storing_even_if_the_record_outlives_forget(enrolled_user, target_clips, storing_cloud):
    enrolled_user.personalize(storing_cloud, early=True, store=True)
    stream = enrolled_user.stream(sample_rate=SAMPLE_RATE, enroll=True)
    with pytest.raises(CloudError):
        enrolled_user.forget()
    enroll(enrolled_user, target_clips[6])
    assert len(push_clips(stream, target_clips[7:8])) == 1
    assert enrolled_user.status().progress.segments == 1


def test_a_call_in_progress_does_not_recreate_a_forgotten_user(user, target_clips):
    with pytest.raises(EnrolmentError, match="forgotten"):
        enroll(user, target_clips[:3], on_progress=lambda _: user.forget())
    segments = user.iter_predict(concatenate_clips(target_clips[:3]), sample_rate=SAMPLE_RATE)
    next(segments)
    user.forget()
    with pytest.raises(EnrolmentError, match="forgotten"):
        list(segments)
    assert not user.folder.exists()
