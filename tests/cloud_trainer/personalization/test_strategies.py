import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.bundle import Layer
from cloud_trainer.bundle.network import join_towers
from cloud_trainer.metrics import compute_ccc_loss
from cloud_trainer.personalization import PAPER, Personalizer, Settings, SettingsError
from cloud_trainer.training import Recipe
from edge_sdk.errors import ModelError
from edge_sdk.model.head import Head
from edge_sdk.model.projection import ProjectedFeatures

FAST = replace(PAPER, steps=12, learning_rate=0.2)


def sample_seconds(default_bundle, counts, user_count, **settings):
    bank = default_bundle.bank
    all_counts = np.zeros(len(bank.speakers), np.int64)
    all_counts[-len(counts) :] = counts
    repeats = Personalizer(default_bundle, Settings(scope="global", **settings)).pool_strategy.sample_adaptation_set(
        all_counts, user_count
    )
    seconds = np.bincount(bank.row_speakers, repeats * bank.seconds)
    assert not seconds[: -len(counts)].any()
    return seconds[-len(counts) :], repeats


def compute_loss(bank, rows, weights):
    hidden = weights.network.compute_hidden(torch.from_numpy(bank.inputs[rows]))
    return compute_ccc_loss(join_towers(weights.last(hidden)), torch.from_numpy(bank.labels[rows]))


def sample_adaptation_set(personalizer, profiles):
    strategy = personalizer.pool_strategy
    return strategy.sample_adaptation_set(
        strategy.count_neighbours(personalizer.find_neighbours(profiles)), len(profiles)
    )


@pytest.mark.parametrize(
    ("strategy", "expected"), [("unique", [200 / 7] * 7), ("oversampling", [40, 40, 40, 20, 20, 20, 20])]
)
def test_the_papers_example_of_two_users_and_seven_speakers(default_bundle, strategy, expected):
    uniform = copy.copy(default_bundle)
    uniform.bank = replace(default_bundle.bank, seconds=np.full_like(default_bundle.bank.seconds, 2))
    seconds, _ = sample_seconds(uniform, [2, 2, 2, 1, 1, 1, 1], 2, seconds=100, strategy=strategy)
    np.testing.assert_allclose(seconds, expected, atol=2.01)


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=30), st.floats(1, 1e4), st.integers(0, 99))
def test_each_neighbour_contributes_its_share_of_seconds(default_bundle, counts, seconds, seed):
    bank, user_count, counts = default_bundle.bank, max(counts), np.array(counts)
    totals = np.bincount(bank.row_speakers, bank.seconds)[-len(counts) :]
    for strategy, copies in (("unique", np.ones_like(counts)), ("oversampling", counts)):
        sampled, repeats = sample_seconds(
            default_bundle, counts, user_count, seconds=seconds, strategy=strategy, seed=seed
        )
        surplus = sampled - copies * np.minimum(user_count * seconds / copies.sum(), totals)
        assert -1e-3 <= surplus.min() <= surplus.max() <= bank.seconds.max() + 1e-3
        assert 0 == repeats.min() < repeats.max() <= copies.max()


def test_the_seed_determines_the_adaptation_set(default_bundle, profiles):
    first, again, other = (
        sample_adaptation_set(Personalizer(default_bundle, Settings(seed=seed)), profiles[:1]) for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("stopping", "seconds"), [("none", 200), ("none", 10), ("adaptation", 200), ("development", 200)]
)
def test_fine_tuning_matches_torch_sgd_with_per_scale_early_stopping(paper_bundle, profiles, stopping, seconds):
    """Ten seconds are fewer rows than the last layer has units, which selects the dual form."""
    personalizer, bank = (
        Personalizer(paper_bundle, replace(FAST, stopping=stopping, seconds=seconds)),
        paper_bundle.bank,
    )
    fitted = personalizer.fit(profiles)[3]
    rows = sample_adaptation_set(personalizer, profiles[3:4]) > 0
    validation = np.isin(bank.speakers, bank.development)[bank.row_speakers] if stopping == "development" else rows

    model = replace(fitted, last=Layer(*(part.clone().requires_grad_() for part in paper_bundle.base.layers[-1])))
    optimizer = torch.optim.SGD(model.last, FAST.learning_rate, momentum=FAST.momentum)
    losses = [compute_loss(bank, validation, model)]
    for _ in range(FAST.steps):
        optimizer.zero_grad()
        compute_loss(bank, rows, model).sum().backward()
        optimizer.step()
        losses.append(compute_loss(bank, validation, model))
    expected = losses[-1] if stopping == "none" else torch.stack(losses).amin(0)
    torch.testing.assert_close(compute_loss(bank, validation, fitted), expected, atol=1e-4, rtol=0)
    assert expected.sum() < losses[0].sum()


def test_development_speakers_are_neighbours_only_without_stopping_on_them(paper_bundle, profiles):
    def list_neighbours(settings):
        return {name for weights in Personalizer(paper_bundle, settings).fit(profiles) for name in weights.neighbours}

    assert not list_neighbours(FAST) & set(paper_bundle.bank.development)
    assert list_neighbours(replace(FAST, stopping="adaptation")) & set(paper_bundle.bank.development)


def test_stopping_on_development_speakers_requires_some(paper_bundle):
    bundle = copy.copy(paper_bundle)
    bundle.bank = replace(paper_bundle.bank, development=())
    with pytest.raises(SettingsError, match="no development speakers"):
        Personalizer(bundle, PAPER)


@pytest.mark.parametrize("strategy", ["unique", "oversampling"])
def test_a_pool_shares_one_last_layer_that_fits_its_adaptation_set(paper_bundle, profiles, strategy):
    settings = replace(FAST, scope="global", strategy=strategy, learning_rate=0.01, steps=2, stopping="adaptation")
    personalizer = Personalizer(paper_bundle, settings)
    fitted = personalizer.fit(profiles)
    torch.testing.assert_close(fitted[0].last, fitted[-1].last)
    rows, start = (
        sample_adaptation_set(personalizer, profiles) > 0,
        replace(fitted[0], last=paper_bundle.base.layers[-1]),
    )
    assert (compute_loss(paper_bundle.bank, rows, fitted[0]) < compute_loss(paper_bundle.bank, rows, start)).all()

    pooling = personalizer.pool_strategy
    counts = sum(pooling.count_neighbours(personalizer.find_neighbours(part)) for part in (profiles[:9], profiles[9:]))
    (applied,) = pooling.apply_pool(profiles[:1], pooling.fit_pool(counts, len(profiles)))
    torch.testing.assert_close(applied.last, fitted[0].last)
    assert pooling.fit_pool(counts * 10**6, len(profiles) * 10**6).last.weights.isfinite().all()


def test_pooled_users_keep_their_normalization_and_one_user_cannot_oversample(default_bundle, profiles):
    personalizer = Personalizer(default_bundle, Settings(scope="global", strategy="oversampling", steps=1))
    torch.testing.assert_close(
        personalizer.fit(profiles[:2])[1].first_bias, Personalizer(default_bundle).fit(profiles)[1].first_bias
    )
    with pytest.raises(SettingsError, match="needs at least two users"):
        personalizer.fit(profiles[:1])


def test_weighting_retrains_a_head_that_favours_the_adaptation_set(paper_bundle, profiles):
    recipe, bank = Recipe(units=(32,), epochs=10, learning_rate=0.01, simulation=None), paper_bundle.bank
    plain, weighted = (
        Personalizer(paper_bundle, replace(PAPER, strategy="weighting", ratio=ratio), recipe=recipe) for ratio in (1, 5)
    )
    rows = sample_adaptation_set(weighted, profiles[:1]) > 0
    (before,), (after,) = plain.fit(profiles[:1]), weighted.fit(profiles[:1])
    assert compute_loss(bank, rows, after).sum() < compute_loss(bank, rows, before).sum()

    scores = Head(weighted.head(after), paper_bundle.manifest.bundle_id)(
        ProjectedFeatures(bank.inputs[rows], bank.inputs[rows])
    )
    np.testing.assert_allclose(scores, after.predict_scores(torch.from_numpy(bank.inputs[rows])), atol=5e-3)
    with pytest.raises(ModelError, match="only its ONNX file"):
        after.to_bytes()
