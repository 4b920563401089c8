from dataclasses import replace

import numpy as np
import pytest

from cloud_trainer.evaluation import CONDITIONS, CONTROLS, Harness, Recording, personal, summarise


def get_scores(outcomes):
    return {outcome.speaker.name: outcome.scores for outcome in outcomes}


def replace_clips(speaker, **changes):
    parts = {"enrolment": speaker.enrolment, "test": speaker.test}
    return replace(
        speaker, **{name: tuple(Recording(replace(c, **changes), u) for c, u in group) for name, group in parts.items()}
    )


@pytest.fixture(scope="module")
def personal_scores(harness):
    return get_scores(personal(harness))


def test_labels_do_not_affect_a_head(harness, personal_scores):
    unlabelled = Harness(harness.bundle, [replace_clips(speaker, labels=(np.nan,) * 3) for speaker in harness.speakers])
    np.testing.assert_equal(get_scores(personal(unlabelled)), personal_scores)


def test_scores_are_independent_of_the_other_speakers(harness, personal_scores):
    (alone,) = personal(Harness(harness.bundle, harness.speakers[-1:]))
    assert alone.scores == pytest.approx(personal_scores[alone.speaker.name], abs=1e-3)


@pytest.mark.parametrize("name", ["baseline-only", "neighbours-only", "random-neighbours", "25s"])
def test_a_control_differs_from_the_base_and_the_personal_model(harness, personal_scores, name):
    outcomes = CONTROLS[name](harness)
    assert get_scores(outcomes).keys() == personal_scores.keys()
    for outcome in outcomes:
        assert not np.array_equal(outcome.scores, personal_scores[outcome.speaker.name])
        assert not np.array_equal(outcome.scores, outcome.base_scores)


def test_without_both_stages_the_head_is_the_base_head(harness):
    for outcome in personal(harness, baseline=False, neighbours=0):
        assert outcome.scores == pytest.approx(outcome.base_scores, abs=1e-6)


def test_the_global_scope_adapts_to_all_test_speakers(harness):
    together, alone = (
        personal(Harness(harness.bundle, group), scope="global", learning_rate=0.05)[0]
        for group in (harness.speakers, harness.speakers[:1])
    )
    assert np.abs(together.scores - alone.scores).max() > 1e-5


def test_another_user_is_a_different_speaker_of_the_same_corpus(harness):
    donors = []
    for outcome in CONTROLS["another-user"](harness):
        candidates = harness.personalize((outcome.speaker, enrolled) for enrolled in harness.enrolments)
        (donor,) = (
            s
            for s, each in zip(harness.speakers, candidates, strict=True)
            if np.allclose(each.scores, outcome.scores, atol=1e-3)
        )
        assert donor is not outcome.speaker
        assert donor.corpus == outcome.speaker.corpus
        donors.append(donor)
    assert set(donors) == set(harness.speakers)
    assert CONTROLS["another-user"](Harness(harness.bundle, harness.speakers[:1])) == []


def test_mean_subtraction_removes_a_speaker_offset(harness):
    speaker = harness.speakers[0]
    offset = 0.1 * np.concatenate([utterance.features for _, utterance in speaker.test]).std(axis=0)

    def shift(recordings):
        return tuple(Recording(clip, replace(each, features=each.features + offset)) for clip, each in recordings)

    other = replace(speaker, enrolment=shift(speaker.enrolment), test=shift(speaker.test))
    first, second = CONTROLS["mean-subtraction"](Harness(harness.bundle, [speaker, other]))
    assert np.abs(first.scores - second.scores).mean() < np.abs(first.base_scores - second.base_scores).mean() / 4


def test_a_limited_enrolment_ends_with_the_segment_that_reaches_the_limit(harness):
    for speaker in harness.speakers:
        seconds = harness.enrol(speaker.enrolment, limit_s=25).durations_s
        assert seconds[:-1].sum() < 25 <= seconds.sum()


def test_a_duration_applies_only_to_corpora_in_which_a_speaker_reaches_it(harness):
    speakers = [s if s.name == "first-00" else replace(s, enrolment=s.enrolment[:8]) for s in harness.speakers]
    outcomes = CONTROLS["50s"](Harness(harness.bundle, speakers))
    assert [(each.speaker.corpus, each.enrolled_s) for each in outcomes] == [
        ("first", 52),
        ("first", 32),
        ("first", 32),
    ]
    assert CONTROLS["100s"](harness) == []


@pytest.mark.parametrize(("clips", "rejected"), [(0, True), (4, True), (5, False)])
def test_fewer_than_five_segments_get_the_base_scores(harness, clips, rejected):
    speaker = harness.speakers[0]
    enrolment = [each for each in speaker.enrolment if len(each.utterance.seconds) == 1][:clips]
    (outcome,) = personal(Harness(harness.bundle, [replace(speaker, enrolment=tuple(enrolment))]))
    assert outcome.rejected == rejected
    assert np.array_equal(outcome.scores, outcome.base_scores) == rejected


def test_a_single_emotion_enrolment_is_disjoint_from_its_test_clips(harness):
    def sum_angry_seconds(recordings):
        return sum(each.seconds.sum() for clip, each in recordings if clip.emotion == "angry")

    outcomes = CONTROLS["angry"](harness), CONTROLS["angry-both-parts"](harness)
    for speaker, from_a, from_both in zip(harness.speakers, *outcomes, strict=True):
        assert from_a.enrolled_s == pytest.approx(sum_angry_seconds(speaker.enrolment))
        assert from_a.speaker.test == speaker.test
        assert from_both.enrolled_s == pytest.approx(sum_angry_seconds(speaker.enrolment + speaker.test))
        kept = [clip.emotion != "angry" for clip, _ in speaker.test]
        assert from_both.base_scores == pytest.approx(from_a.base_scores[kept], abs=1e-5)
    assert summarise(outcomes[1]).rejected == 0


def test_an_everyday_enrolment_is_mostly_neutral_and_part_a_is_complete(harness, personal_scores):
    everyday = Harness(harness.bundle, harness.speakers, everyday=True)
    for speaker in harness.speakers:
        neutral = [each for each in speaker.enrolment if each.clip.emotion == "neutral"]
        enrolled = everyday.select_enrolment(speaker)
        assert enrolled[: len(neutral)] == neutral
        assert len(enrolled) == max(len(neutral) + len(neutral) // 4, 6)
    np.testing.assert_equal(get_scores(CONTROLS["part-a"](everyday)), personal_scores)


def test_single_emotion_controls_need_emotion_labels(harness):
    assert CONTROLS["sad"](Harness(harness.bundle, [replace_clips(harness.speakers[0], emotion=None)])) == []


def test_each_speaker_has_two_distinct_microphones(speaker_clips):
    used = {(clip.speaker, clip.part, CONDITIONS["microphone"](clip)) for clips in speaker_clips for clip in clips}
    assert len(used) == len({channel for *_, channel in used}) == 2 * len(speaker_clips)
