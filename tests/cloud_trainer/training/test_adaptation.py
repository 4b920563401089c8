import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.corpora import Clip, ManifestError
from cloud_trainer.evaluation import Harness, personal
from cloud_trainer.metrics import compute_ccc_and_pearson
from cloud_trainer.personalization import Settings
from cloud_trainer.training import PRESETS, train_bundle
from cloud_trainer.training.adaptation import adapt_bundle, build_labelled_rows
from cloud_trainer.training.cross_validation import make_folds
from edge_sdk import ModelError
from export.encoder import Encoder


@pytest.fixture(scope="module")
def adapted(trained, adaptation_set):
    return adapt_bundle(trained, adaptation_set)


def measure_ccc(bundle, speakers, **settings):
    """Return the CCC on part B: a row for the personal heads, and one for the base head."""
    return compute_ccc_and_pearson(
        sum(each.moments for each in personal(Harness(bundle, speakers, settings=Settings(**settings))))
    )[0]


def map_labels(dataset, change):
    labels = change(np.array([clip.labels for clip in dataset.clips])).tolist()
    clips = (replace(clip, labels=tuple(row_labels)) for clip, row_labels in zip(dataset.clips, labels, strict=True))
    return replace(dataset, clips=tuple(clips))


def get_rejection_reasons(adapted):
    return [[each.rejection_reason for each in results] for results in adapted.results.values()]


def test_both_heads_generalize_within_the_new_domain(trained, adapted, domain_speakers):
    assert get_rejection_reasons(adapted) == [[None] * 3] * 2
    assert (measure_ccc(trained, domain_speakers) < 0).all()
    assert (measure_ccc(adapted.bundle, domain_speakers) > 0.2).all()


def test_neighbours_from_the_old_domain_do_not_undo_the_adaptation(adapted, domain_speakers):
    tuned, untuned = (measure_ccc(adapted.bundle, domain_speakers, neighbours=count, steps=100)[0] for count in (5, 0))
    assert (tuned > untuned - 0.05).all()


def test_the_space_is_kept_and_the_bank_is_extended(trained, adapted, adaptation_set):
    old, new = trained.bank, adapted.bundle.bank
    assert adapted.bundle.manifest.space_id == trained.manifest.space_id
    assert adapted.bundle.manifest.bundle_id != trained.manifest.bundle_id
    assert (new.speakers, new.development) == ((*old.speakers, "acted-06", "acted-07"), old.development)
    np.testing.assert_allclose(new.inputs[: len(old.inputs)], old.inputs, atol=0.1)
    by_speaker = sorted(adaptation_set.clips, key=lambda clip: clip.speaker)
    np.testing.assert_allclose(new.labels[len(old.labels) :], [clip.labels for clip in by_speaker], atol=1e-3)


def test_the_seed_determines_the_bundle(trained, adapted, adaptation_set):
    assert adapt_bundle(trained, adaptation_set).bundle.manifest == adapted.bundle.manifest


def test_random_and_missing_ratings_leave_their_scales_unchanged(trained, adaptation_set, domain_speakers):
    noise = np.random.default_rng(0).uniform(-1, 1, len(adaptation_set.clips))
    result = adapt_bundle(trained, map_labels(adaptation_set, lambda old: np.c_[noise, old[:, 1], noise * np.nan]))
    for valence, arousal, dominance in get_rejection_reasons(result):
        assert (valence[:9], arousal, dominance) == ("no better", None, "no ratings")
    before, after = (measure_ccc(each, domain_speakers, neighbours=0) for each in (trained, result.bundle))
    np.testing.assert_allclose(after[:, ::2], before[:, ::2], atol=1e-5)
    assert (after[:, 1] > 0.4).all()
    old, new = np.split(result.bundle.bank.labels[:, ::2], [len(trained.bank.labels)])
    assert (old == trained.bank.labels[:, ::2]).all()
    assert np.isnan(new).all()

    again = adapt_bundle(result.bundle, map_labels(adaptation_set, lambda old: old * [np.nan, np.nan, 1]))
    assert again.seen_speakers == result.bundle.bank.speakers[-2:] == again.bundle.bank.speakers[-2:]
    twice = measure_ccc(again.bundle, domain_speakers, neighbours=0)
    np.testing.assert_allclose(twice[:, :2], after[:, :2], atol=1e-5)
    assert (twice[:, 2] > 0.2).all()


def test_a_paper_bundle_gains_a_missing_scale(training_set, adaptation_set, domain_speakers):
    recipe = replace(PRESETS["paper"], encoder=training_set.encoder, dimensions=16, units=(16,), epochs=2)
    source = map_labels(training_set, lambda old: old * [1, np.nan, np.nan])
    result = adapt_bundle(
        train_bundle(source, recipe), map_labels(adaptation_set, lambda old: old * [np.nan, 1, np.nan])
    )
    assert list(result.results) == ["base"]
    assert result.bundle.personal is result.bundle.base
    assert result.bundle.manifest.scales == ("valence", "arousal")
    assert measure_ccc(result.bundle, domain_speakers)[0, 1] > 0.4


def test_unknown_speakers_are_used_but_not_added_to_the_bank(trained, adaptation_set, domain_speakers):
    clips = (replace(clip, speaker=str(row), known_speaker=False) for row, clip in enumerate(adaptation_set.clips))
    result = adapt_bundle(trained, replace(adaptation_set, clips=tuple(clips)))
    assert (result.bundle.bank.speakers, result.by_speaker) == (trained.bank.speakers, False)
    assert measure_ccc(result.bundle, domain_speakers)[0, 1] > 0.4


def test_unknown_speakers_are_normalized_per_corpus(trained, adaptation_set):
    clips = tuple(replace(clip, corpus=clip.speaker, known_speaker=False) for clip in adaptation_set.clips)
    known, unknown = (
        build_labelled_rows(each, trained).statistics for each in (adaptation_set, replace(adaptation_set, clips=clips))
    )
    assert len(known.unique(dim=0)) > 1
    assert unknown.equal(known)


def test_a_test_split_and_clips_without_speech_are_not_counted(trained, adaptation_set):
    clips = (replace(clip, split="test" if row > 20 else "train") for row, clip in enumerate(adaptation_set.clips))
    silent = (replace(adaptation_set.utterances[0][0], seconds=np.empty(0)),)
    with pytest.raises(ManifestError, match=r"20 clips with speech .* not 19"):
        adapt_bundle(
            trained,
            replace(adaptation_set, clips=tuple(clips), utterances=(silent,) * 2 + adaptation_set.utterances[2:]),
        )
    with pytest.raises(ModelError, match="not of compare"):
        adapt_bundle(trained, replace(adaptation_set, encoder=Encoder.load("compare")))


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6).filter(lambda counts: sum(counts) >= 20), st.integers())
def test_folds_are_balanced_and_report_whether_they_are_speaker_disjoint(counts, seed):
    speakers = np.repeat(range(len(counts)), counts)
    folds = make_folds([Clip("", str(speaker), "", (math.nan,) * 3) for speaker in speakers], seed=seed)
    assert torch.bincount(folds.indices).max() <= 0.75 * sum(counts)
    assert folds.by_speaker == (len(set(zip(speakers, folds.indices.tolist(), strict=True))) == len(counts))
