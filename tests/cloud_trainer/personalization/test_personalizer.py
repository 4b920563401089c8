import copy
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from cloud_trainer.bundle import Layer, Network
from cloud_trainer.personalization import PAPER, Personalizer, Settings, SettingsError
from cloud_trainer.personalization.reference import compute_paper_divergences, estimate_kl_divergences, paper_neighbours
from cloud_trainer.service.store import MAX_RECORD_BYTES
from edge_sdk.errors import ModelError
from edge_sdk.model import DiagonalGmm
from edge_sdk.model.head import Head
from edge_sdk.model.projection import ProjectedFeatures

SHORT = Settings(steps=5, learning_rate=0.002)


def assert_weights_close(first, second, tolerance=1e-5):
    assert first.neighbours == second.neighbours
    torch.testing.assert_close((first.first_bias, first.last), (second.first_bias, second.last), atol=tolerance, rtol=0)


@pytest.mark.parametrize("changes", [{}, {"seconds": float("inf"), "stopping": "adaptation", "momentum": 0.9}])
def test_a_head_is_independent_of_its_batch(default_bundle, profiles, changes):
    personalizer = Personalizer(default_bundle, replace(SHORT, **changes))
    for together, profile in zip(personalizer.fit(profiles * 3)[-len(profiles) :], profiles, strict=True):
        assert_weights_close(together, personalizer.fit([profile])[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("settings", [SHORT, replace(SHORT, scope="global", strategy="oversampling"), PAPER])
def test_cuda_matches_the_cpu(default_bundle, paper_bundle, profiles, settings):
    bundle = paper_bundle if settings is PAPER else default_bundle
    on_cpu, on_cuda = (Personalizer(bundle, settings, device=device).fit(profiles) for device in ("cpu", "cuda"))
    for first, second in zip(on_cpu, on_cuda, strict=True):
        assert_weights_close(first, second, 1e-3)


@pytest.mark.parametrize("baseline", [True, False])
def test_stored_weights_are_independent_of_the_readers_settings(default_bundle, profiles, baseline):
    writer, reader = Personalizer(default_bundle, Settings(baseline=baseline)), Personalizer(default_bundle)
    (weights,) = writer.fit(profiles[:1])
    onnx = reader.head(reader.weights_from_bytes(weights.to_bytes()))
    assert onnx == writer.head(weights)
    rows = default_bundle.bank.inputs[::100]
    scores = Head(onnx, default_bundle.manifest.bundle_id)(ProjectedFeatures(rows, rows))
    np.testing.assert_allclose(scores, weights.predict_scores(torch.from_numpy(rows)), atol=5e-3)


def test_the_weights_of_the_paper_network_fit_in_a_record(default_bundle, profiles):
    shapes = (default_bundle.space.dimensions, 512), (512, 1)
    layers = tuple(Layer(torch.full((3, i, o), 2.0**-8), torch.full((3, 1, o), 0.25)) for i, o in shapes)
    wide = copy.copy(default_bundle)
    wide.base = wide.personal = Network("coordinates", layers)
    personalizer = Personalizer(wide, SHORT)
    (weights,) = personalizer.fit(profiles[:1])
    assert len(profiles[0].to_bytes()) + len(weights.to_bytes()) <= MAX_RECORD_BYTES
    assert personalizer.head(personalizer.weights_from_bytes(weights.to_bytes())) == personalizer.head(weights)


def test_corrupt_weights_and_profiles_of_another_space_are_rejected(default_bundle, profiles):
    personalizer = Personalizer(default_bundle)
    data = personalizer.fit(profiles[:1])[0].to_bytes()
    for corrupt in (b"", data[:20], data[:-1], data[:-2], data + b"00", data[1:]):
        with pytest.raises(ModelError, match="corrupt"):
            personalizer.weights_from_bytes(corrupt)
    with pytest.raises(ModelError, match="space other"):
        personalizer.fit([replace(profiles[0], space_id="other")])


def test_without_neighbours_only_the_first_bias_is_personal(default_bundle, profiles):
    first, second = Personalizer(default_bundle, Settings(neighbours=0)).fit(profiles[:2])
    torch.testing.assert_close(first.last, default_bundle.personal.layers[-1])
    assert first.neighbours == ()
    assert not torch.equal(first.first_bias, second.first_bias)


def test_fine_tuning_changes_the_scores_but_not_the_zero(default_bundle, profiles):
    settings, inputs = Settings(steps=30, learning_rate=0.02), torch.from_numpy(default_bundle.bank.inputs[::50])
    tuned, untuned = (Personalizer(default_bundle, s).fit(profiles[:1])[0] for s in (settings, Settings(neighbours=0)))
    mean = torch.from_numpy(profiles[0].mean[None])
    torch.testing.assert_close(tuned.predict_scores(mean), untuned.predict_scores(mean), atol=1e-3, rtol=0)
    assert (tuned.predict_scores(inputs) - untuned.predict_scores(inputs)).abs().mean() > 0.01


def test_only_the_pool_strategies_import_the_studies(default_bundle, profiles, monkeypatch):
    monkeypatch.setitem(sys.modules, "cloud_trainer.studies.strategies", None)
    assert len(Personalizer(default_bundle).fit(profiles)) == len(profiles)
    with pytest.raises(ModuleNotFoundError):
        Personalizer(default_bundle, Settings(scope="global")).fit(profiles)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "oversampling"}, "needs at least two users"),
        ({"strategy": "other"}, "one of unique, oversampling, weighting"),
        ({"seconds": float("nan")}, "seconds must be between 1"),
        ({"neighbours": -1}, "neighbours must be between 0"),
        ({"neighbours": 0, "scope": "global"}, "neighbours must be at least 1"),
    ],
)
def test_invalid_settings_are_rejected(options, message):
    with pytest.raises(SettingsError, match=message):
        Settings(**options)


def test_the_search_agrees_with_exhaustive_monte_carlo(default_bundle, profiles):
    bank, neighbours = (
        [profile.gmm for profile in default_bundle.bank.profiles],
        Personalizer(default_bundle).find_neighbours(profiles),
    )
    exact = estimate_kl_divergences(bank, [profile.gmm for profile in profiles], sample_count=3000).argsort()[:, :5]
    assert np.mean([np.isin(first, second) for first, second in zip(exact, neighbours, strict=True)]) >= 0.9


def test_monte_carlo_estimates_the_divergence_of_two_gaussians():
    def make_gaussian(mean, variance):
        return DiagonalGmm(np.ones(1, np.float32), np.float32([[mean]]), np.float32([[variance]]))

    ((estimate,),) = estimate_kl_divergences([make_gaussian(1, 1)], [make_gaussian(0, 4)], sample_count=50_000)
    assert estimate == pytest.approx(np.log(2) + (1 + 1) / 8 - 0.5, abs=0.01)


def test_the_reference_search_finds_a_speaker_by_their_own_clips(paper_bundle, speaker_rows):
    assert compute_paper_divergences(speaker_rows[40], speaker_rows[30:50]).argmin() == 10
    assert compute_paper_divergences(speaker_rows[40][:5], [speaker_rows[0][:5]]).isfinite().all()
    (neighbours,) = paper_neighbours(Personalizer(paper_bundle, PAPER), [speaker_rows[41]])
    assert neighbours[0] == 41
    assert len(neighbours) == 5
    assert all(index % 10 for index in neighbours)
