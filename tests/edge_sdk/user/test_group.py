from dataclasses import replace

import pytest

from edge_sdk import CloudClient, EnrolmentError, ModelError, Recognizer
from edge_sdk.model import DeviceModel
from tests.support import concatenate_clips, make_similar_speaker, make_utterance, make_utterances

RATE = 16_000
CONVERSATION = concatenate_clips([make_utterance(speaker, seed=7, duration_s=3) for speaker in (0, 1, 2)], 0.2)


@pytest.fixture
def members(stub_recognizer, tmp_path):
    users = {name: stub_recognizer.user(tmp_path / name, history=True) for name in ("ana", "ben")}
    for speaker, user in enumerate(users.values()):
        user.enroll(make_utterances(5, speaker), sample_rate=RATE)
    return users


@pytest.fixture
def group(stub_recognizer, members):
    return stub_recognizer.create_group(members)


def test_each_segment_names_its_speaker_or_none_for_a_guest(group):
    segments = group.predict(CONVERSATION, sample_rate=RATE)
    assert [(each.speaker, each.is_user) for each in segments] == [("ana", True), ("ben", True), (None, False)]
    assert min(segment.speaker_probability for segment in segments) > 0.9
    assert [group.sounds_upset(segment) for segment in segments] == [False, False, None]


def test_a_voice_between_two_members_has_a_probability_near_one_half(group):
    segment = group.score(make_utterance(make_similar_speaker(0, 0.71, toward=1)), sample_rate=RATE)
    assert segment.speaker == "ana"
    assert 0.4 < segment.speaker_probability < 0.6


def test_a_member_gets_their_own_head_and_corrections(group, members, stub_server):
    with CloudClient(stub_server.address) as cloud:
        members["ben"].personalize(cloud, early=True)
    members["ana"].correct(group.predict(CONVERSATION, sample_rate=RATE)[0], valence=0.8)
    segments = group.predict(CONVERSATION, sample_rate=RATE)
    assert [segment.scored_by for segment in segments] == ["base", "personal", "base"]
    assert [segment.valence for segment in segments] == pytest.approx([0.8, 0, 0], abs=0.05)


def test_a_segment_enters_the_history_of_its_speaker_alone(group, members):
    group.predict(CONVERSATION, sample_rate=RATE)
    assert [(user.status().history, user.status().excluded_seconds) for user in members.values()] == [(1, 0)] * 2


def test_a_stream_enrols_final_segments_for_their_speaker_alone(group, members):
    enrolled_names = []
    stream = group.stream(
        sample_rate=RATE, enroll=True, interim_interval_s=0.5, on_progress=lambda name, _: enrolled_names.append(name)
    )
    segments = stream.push(CONVERSATION[: 5 * RATE]) + stream.push(CONVERSATION[5 * RATE :]) + stream.flush()
    assert (segments[0].speaker, segments[0].is_final) == ("ben", False)
    assert [segment.speaker for segment in segments if segment.is_final] == ["ana", "ben", None]
    assert enrolled_names == ["ana", "ben"]
    assert [(user.status().progress.segments, user.status().history) for user in members.values()] == [(6, 1)] * 2


def test_turn_labels_replace_identification(group):
    turns = [(0, 3, "ben"), (3.2, 6.2, "visitor")]
    segments = group.predict(CONVERSATION[: round(6.2 * RATE)], sample_rate=RATE, turns=turns)
    assert [(each.speaker, each.is_user, each.speaker_probability) for each in segments] == [
        ("ben", True, None),
        ("visitor", False, None),
    ]


def test_score_identifies_the_speaker_of_the_whole_utterance(group):
    clips = make_utterance(0, duration_s=0.6), make_utterance(1, duration_s=6)
    assert group.score(concatenate_clips(clips), sample_rate=RATE).speaker == "ben"


def test_a_forgotten_member_becomes_a_guest(group, members):
    members["ana"].forget()
    assert [segment.speaker for segment in group.predict(CONVERSATION, sample_rate=RATE)] == [None, "ben", None]
    assert not members["ana"].folder.exists()


def test_invalid_members_raise(stub_recognizer, members, upgraded_stub_model_directory, tmp_path):
    with pytest.raises(EnrolmentError, match="at least one member"):
        stub_recognizer.create_group({})
    with pytest.raises(EnrolmentError, match="'cy' cannot be identified: enrol at least 8 s"):
        stub_recognizer.create_group({**members, "cy": stub_recognizer.user(tmp_path / "cy")})
    with pytest.raises(EnrolmentError, match="'ana' and 'anna' are the same user"):
        stub_recognizer.create_group({**members, "anna": stub_recognizer.user(tmp_path / "ana")})
    with pytest.raises(ModelError, match="'ana' uses another encoder"):
        Recognizer(upgraded_stub_model_directory).create_group(members)


def test_members_must_map_names_to_users(stub_recognizer, members):
    with pytest.raises(EnrolmentError, match="mapping of names to users, not list"):
        stub_recognizer.create_group(list(members.values()))
    with pytest.raises(EnrolmentError, match=r"'ana' must be a User from Recognizer\.user, not str"):
        stub_recognizer.create_group({"ana": "profiles/ana"})
    for name in (1, None, "", " "):
        with pytest.raises(EnrolmentError, match=f"non-empty string, not {name!r}"):
            stub_recognizer.create_group({name: members["ana"]})


def test_a_model_without_speaker_embeddings_raises(stub_bundle, members):
    manifest, files = stub_bundle.export_device_model()
    model = DeviceModel(replace(manifest, outputs={**manifest.outputs, "encoder.onnx": ("features",)}), files)
    with pytest.raises(ModelError, match="needs speaker embeddings"):
        Recognizer(model).create_group(members)
