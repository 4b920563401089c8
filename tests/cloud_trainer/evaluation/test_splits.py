from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.corpora import Clip, Corpus
from cloud_trainer.evaluation import EvaluationError, Round, split_by_corpus, split_by_fold, split_officially


def make_corpus(name, **speakers):
    clips = (Clip(Path(speaker), speaker, name, (0, 0, 0), **fields) for speaker, fields in speakers.items())
    return Corpus(name, tuple(clips), "", "")


OFFICIAL = make_corpus(
    "official",
    a={"split": "train"},
    b={"split": "development"},
    c={"split": "test"},
    unknown_speaker={"split": "train", "known_speaker": False},
    hidden={"split": "test", "known_speaker": False},
)
PLAIN = make_corpus("plain", x={}, y={})


@given(st.lists(st.none() | st.integers(0, 11), max_size=20), st.integers(2, 7))
def test_every_known_speaker_is_tested_once_and_otherwise_trains(manifest_folds, folds):
    folded = make_corpus("folded", **{f"s{index}": {"fold": fold} for index, fold in enumerate(manifest_folds)})
    rounds = split_by_fold([folded, OFFICIAL], folds=folds)
    known = sorted({"a", "b", "c"} | {clip.speaker for clip in folded.clips})
    assert sorted(speaker for each in rounds for speaker in each.test) == known
    assert all(sorted([*each.train, *each.test]) == known for each in rounds)
    tested = {each.name: each.test for each in rounds}
    assert all(clip.speaker in tested[f"fold {clip.fold}"] for clip in folded.clips if clip.fold is not None)


def test_a_left_out_corpus_is_not_trained_on():
    assert split_by_corpus([OFFICIAL, PLAIN]) == [
        Round("without official", {"x", "y"}, {"c"}),
        Round("without plain", {"a", "b", "c", "unknown_speaker", "hidden"}, {"x", "y"}),
    ]


def test_the_official_test_split_is_not_trained_on():
    (only,) = split_officially([OFFICIAL, PLAIN])
    assert (only.train, only.test) == ({"a", "b", "unknown_speaker", "x", "y"}, {"c"})


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda: split_by_corpus([PLAIN]), "at least two manifests"),
        (lambda: split_officially([PLAIN]), "`split` column"),
        (lambda: split_by_fold([make_corpus("one", a={})]), "no speaker to train on"),
        (lambda: Round("mine", {"a", "b"}, {"b"}), "train on its test speaker 'b'"),
    ],
)
def test_impossible_splits_are_rejected(split, message):
    with pytest.raises(EvaluationError, match=message):
        split()
