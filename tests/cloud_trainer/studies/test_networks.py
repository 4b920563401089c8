from dataclasses import replace

import numpy as np
import pytest
import torch

from cloud_trainer.bundle import Network
from cloud_trainer.metrics import compute_ccc
from cloud_trainer.studies.ladder import LadderNetwork, fit_ladder
from cloud_trainer.training import PRESETS, fit_network
from cloud_trainer.training.loop import fork_seeded_rng


@pytest.fixture
def recipe(small_recipe):
    return replace(small_recipe, units=(16, 16), dropout=0.1, epochs=15, batch_size=100)


@pytest.fixture
def rows():
    """Training rows and held-out ones, in which each scale is a linear function of one input."""
    inputs = np.random.default_rng(0).normal(size=(400, 6)).astype(np.float32)
    labels = 0.3 * inputs[:, :3]
    return (inputs[:300], labels[:300]), (inputs[300:], labels[300:])


def evaluate_ccc(network, inputs, labels):
    return compute_ccc(network.predict_scores(torch.from_numpy(inputs)).numpy(), labels)


def test_each_scale_gets_a_tower_that_learns_it(rows, recipe):
    network = fit_network(*rows[0], recipe, development=rows[1])
    assert len(network.layers[0].weights) == 3
    assert evaluate_ccc(network, *rows[1]).min() > 0.85


def test_the_papers_sgd_converges_with_dropout(rows):
    network = fit_network(*rows[0], replace(PRESETS["paper"], units=(256,) * 4, epochs=60), development=rows[1])
    assert evaluate_ccc(network, *rows[1]).min() > 0.95


@pytest.mark.parametrize("scale", range(3))
def test_the_multi_task_loss_learns_only_scales_with_nonzero_weight(rows, recipe, scale):
    emphasis = np.eye(3)[scale].tolist()
    network = fit_network(*rows[0], replace(recipe, tower_per_scale=False), emphasis=emphasis)
    scores = evaluate_ccc(network, *rows[1])
    assert scores[scale] > 0.85
    assert np.delete(scores, scale).max() < 0.4


def test_sample_weights_decide_between_contradictory_labels(rows, recipe):
    inputs, labels = rows[0]
    signs = np.resize(np.float32([1, -1]), len(inputs))
    weights = np.where(signs < 0, 10, 1).astype(np.float32)
    network = fit_network(inputs, labels * signs[:, None], replace(recipe, tower_per_scale=False), weights=weights)
    assert evaluate_ccc(network, *rows[1]).max() < -0.5


def test_the_ladder_converges_and_is_deterministic(rows, recipe):
    first, second = (fit_ladder(*rows[0], recipe, development=rows[1], seed=3) for _ in range(2))
    assert evaluate_ccc(first, *rows[1]).min() > 0.7
    assert first.to_bytes() == second.to_bytes()


def test_a_frozen_ladder_scores_as_its_clean_encoder():
    with fork_seeded_rng(0), torch.no_grad():
        ladder, inputs = LadderNetwork(6, (8, 5)), torch.randn(50, 6) + 1
        for bias in ladder.biases:
            bias.normal_()
        ladder.denoise(inputs)
        expected = ladder.eval()(inputs)[0].clamp(-1, 1)
    torch.testing.assert_close(Network("coordinates", ladder.freeze()).predict_scores(inputs), expected)


def test_the_ladders_reconstruction_loss_has_a_gradient_for_every_encoder_layer():
    with fork_seeded_rng(0):
        ladder = LadderNetwork(6, (8, 5))
        _, error = ladder.denoise(torch.randn(50, 6))
    error.backward()
    assert all(layer.weight.grad.abs().max() > 0 for layer in ladder.encoder_layers)
