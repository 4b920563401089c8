from dataclasses import replace

import numpy as np
import pytest
import torch

from cloud_trainer.bundle import STARTER, Bundle
from cloud_trainer.bundle.bank import compute_head_inputs, compute_speaker_profile
from cloud_trainer.corpora import ManifestError
from cloud_trainer.evaluation import Harness, load_speakers
from cloud_trainer.metrics import compute_ccc
from cloud_trainer.personalization import Personalizer
from cloud_trainer.training import Simulation, train_bundle
from cloud_trainer.training.calibration import fit_emotion_classifier
from cloud_trainer.training.labels import compute_harmonized_labels
from cloud_trainer.training.pipeline import select_held_out_speakers
from cloud_trainer.training.supervised_projection import fit_supervised_axes
from edge_sdk.model import EmotionClassifier
from edge_sdk.types import SCALES
from tests.cloud_trainer.synthetic_corpus import map_clips


def predict(bundle, dataset, head=None):
    inputs = compute_head_inputs(bundle.space, bundle.base.input_name, dataset.originals)
    return (head or bundle.base).predict_scores(torch.from_numpy(inputs)).numpy()


def get_labels(dataset):
    return np.array([clip.labels for clip in dataset.clips])


def classify(weights, scores):
    probabilities = EmotionClassifier(weights.export_graph(SCALES))(np.float32(scores), np.full(len(scores), 5.0))
    return np.array(weights.labels)[probabilities.argmax(1)]


@pytest.fixture(scope="module")
def trained_with_everyday(training_set, recipe, everyday):
    return train_bundle(training_set, recipe, everyday=everyday)


@pytest.mark.parametrize("simulation", [Simulation(), None])
@pytest.mark.parametrize("batch_size", [16, 256])
def test_the_base_head_generalizes_to_unseen_speakers(training_set, test_set, recipe, simulation, batch_size):
    epochs = 30 if batch_size == 256 and not simulation else 3
    bundle = train_bundle(training_set, replace(recipe, batch_size=batch_size, simulation=simulation, epochs=epochs))
    assert (compute_ccc(predict(bundle, test_set), get_labels(test_set)) > 0.6).all()
    assert (len(bundle.bank.speakers), len(bundle.bank.development)) == (6, 1)


def test_emotions_of_unseen_speakers_are_classified(trained, test_set):
    harness = Harness(trained, load_speakers(test_set.clips, trained.encoder))
    speaker = harness.speakers[0]
    probabilities = harness.classify_emotions(speaker.test, harness.test(speaker, harness.base).scores)
    assert trained.manifest.emotion_labels == ("neutral", "happy", "sad", "angry")
    assert (
        np.mean([max(p, key=p.get) == c.emotion for p, (c, _) in zip(probabilities, speaker.test, strict=True)]) > 0.7
    )


def test_the_seed_determines_the_bundle(trained, training_set, recipe):
    assert train_bundle(training_set, recipe).files == trained.files
    assert train_bundle(training_set, recipe, seed=1).manifest.bundle_id != trained.manifest.bundle_id


def test_a_bundle_survives_saving_and_loading(trained, tmp_path):
    trained.save(tmp_path)
    loaded = Bundle.load(tmp_path)
    assert (loaded.manifest, loaded.files) == (trained.manifest, trained.files)
    assert [(corpus.name, corpus.licence) for corpus in loaded.manifest.corpora] == [("acted", "CC0 1.0")]


def test_a_test_split_has_no_effect(trained, dataset, training_set, recipe):
    marked = map_clips(dataset, lambda clip: clip if clip in training_set.clips else replace(clip, split="test"))
    assert train_bundle(marked, recipe).files == trained.files


def test_a_scale_without_labels_scores_zero(training_set, recipe):
    bundle = train_bundle(map_clips(training_set, lambda c: replace(c, labels=(*c.labels[:2], np.nan))), recipe)
    assert bundle.manifest.scales == ("valence", "arousal")
    for network in (bundle.base, bundle.personal):
        assert predict(bundle, training_set, network).any(0).tolist() == [True, True, False]


def test_the_output_scale_is_fitted_on_the_held_out_speakers(training_set, recipe):
    def halve_held_out_labels(clip):
        if clip.speaker != "acted-00":
            return clip
        return replace(clip, split="development", labels=tuple(label / 2 for label in clip.labels))

    dataset = map_clips(training_set, halve_held_out_labels)
    bundle = train_bundle(dataset, replace(recipe, simulation=Simulation(widening=(1.0, 1.0, 1.5))))
    held_out = dataset.filter_clips(lambda clip: clip.split == "development")
    assert predict(bundle, held_out).std(0) / get_labels(held_out).std(0) == pytest.approx([1, 1, 1.5], abs=0.05)


def test_emotion_probabilities_are_fitted_on_the_held_out_speakers(training_set):
    """Anger has a positive dominance for the held-out speaker, and a negative one for all others."""
    clips, scores = training_set.clips, np.zeros((len(training_set.clips), 3), np.float32)
    for row, clip in enumerate(clips):
        dominance = 0.9 if clip.speaker == "acted-00" else -0.9
        scores[row] = (-0.1, 0.1, dominance) if clip.emotion == "angry" else clip.labels
    weights = fit_emotion_classifier(clips, scores, held_out={"acted-00"}, everyday_scores=None, seed=0)
    positive, negative = classify(weights, [[-0.1, 0.1, 0.9], [-0.1, 0.1, -0.9]])
    assert positive == "angry" != negative


@pytest.mark.parametrize("everyday_std", [0.15, 0.4])
def test_most_everyday_speech_is_classified_as_neutral(training_set, everyday_std):
    scores = np.random.default_rng(0).normal(0, everyday_std, (2000, 3))
    labels = get_labels(training_set)
    weights = fit_emotion_classifier(training_set.clips, labels, held_out=set(), everyday_scores=scores, seed=0)
    assert 0.75 < np.mean(classify(weights, scores) == "neutral") < 0.9


def test_everyday_speech_scores_zero_on_average(trained_with_everyday, everyday):
    assert predict(trained_with_everyday, everyday).mean(0) == pytest.approx([0, 0, 0], abs=0.01)
    assert [corpus.name for corpus in trained_with_everyday.manifest.corpora] == ["acted", "everyday"]


@pytest.mark.parametrize(("emotion", "is_normalized"), [("neutral", True), ("angry", False), ("sad", False)])
def test_only_a_neutral_enrolment_becomes_the_zero(trained_with_everyday, test_set, emotion, is_normalized):
    bundle, clips = (
        trained_with_everyday,
        test_set.filter_clips(lambda c: (c.speaker, c.emotion) == ("acted-08", emotion)),
    )
    (weights,) = Personalizer(bundle).fit([compute_speaker_profile(bundle.space, clips.originals)])
    base, personal = (np.linalg.norm(predict(bundle, clips, head).mean(0)) for head in (None, weights))
    assert personal < max(0.6 * base, 0.1) if is_normalized else personal > 0.9 * base


def test_everyday_speech_does_not_change_the_held_out_labelled_speakers(dataset, everyday):
    alone = select_held_out_speakers(dataset.clips, fraction=0.2, seed=3)
    together = select_held_out_speakers(dataset.clips + everyday.clips, fraction=0.2, seed=3)
    assert len(alone) == len(together - alone) == 2
    assert alone < together


@pytest.mark.parametrize(("stretch", "expected"), [(True, 1), (False, 0.25)])
def test_label_variances_are_harmonized_across_corpora(training_set, recipe, stretch, expected):
    def shrink_first_speaker(clip):
        shrunk = replace(clip, corpus="narrow", labels=tuple(label / 4 for label in clip.labels))
        return shrunk if clip.speaker == "acted-00" else clip

    dataset = map_clips(training_set, shrink_first_speaker)
    bank = train_bundle(dataset, replace(recipe, epochs=1, stretch_labels=stretch)).bank
    narrow, wide = np.split(bank.labels, bank.counts[:1])
    assert np.sqrt(np.mean(narrow**2) / np.mean(wide**2)) == pytest.approx(expected, rel=0.05)


def test_emotion_means_are_harmonized_across_corpora(training_set):
    def negate_happy_valence(clip):
        valence = -clip.labels[0] if clip.emotion == "happy" else clip.labels[0]
        return replace(clip, corpus="other", labels=(valence, *clip.labels[1:]))

    clips = [*training_set.clips, *map(negate_happy_valence, training_set.clips)]
    assert compute_harmonized_labels(clips)[[clip.emotion == "happy" for clip in clips], 0] == pytest.approx(
        0, abs=1e-6
    )


@pytest.mark.parametrize("seed", range(3))
def test_supervised_axes_avoid_the_variance_of_everyday_speech(dataset, seed):
    """Two features predict valence equally well, and everyday speech varies widely in the second."""
    rng, valences = np.random.default_rng(seed), get_labels(dataset)[:, :1]
    features = (valences + rng.normal(0, 0.4, (len(valences), 2))).astype(np.float32)
    nuisance = rng.normal(0, [0.3, 3], (200, 2)).astype(np.float32)
    plain, penalized = (
        fit_supervised_axes(dataset.clips, lambda rows: features[None, rows], each)[:, 0] for each in (None, nuisance)
    )
    assert plain[1] == pytest.approx(plain[0], rel=0.4)
    assert 0 < penalized[1] < 0.2 * penalized[0]


def test_too_few_clips_are_rejected(training_set, recipe):
    with pytest.raises(ManifestError, match=r"needs 30 clips .* not 10"):
        train_bundle(training_set.filter_clips(training_set.clips[:10].__contains__), recipe)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_training_matches_the_cpu(trained, training_set, recipe):
    on_gpu, labels = train_bundle(training_set, recipe, device="cuda"), get_labels(training_set)
    expected = compute_ccc(predict(trained, training_set), labels)
    assert compute_ccc(predict(on_gpu, training_set), labels) == pytest.approx(expected, abs=0.1)


def test_the_starter_is_small_and_credits_its_corpora(bundle):
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 5_000_000
    names = {corpus.name for corpus in bundle.manifest.corpora}
    assert names == {"crema-d", "emodb", "banglaser", "indowave", "everyday", "sounds"}
    assert set(bundle.manifest.encoder_corpora) == names
