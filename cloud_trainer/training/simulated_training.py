"""Trains one network for both the base and the personal head, on simulated users."""

import math
from collections.abc import Iterator, Set
from dataclasses import replace
from functools import partial
from typing import Final

import numpy as np
from torch import Tensor

from cloud_trainer.bundle import Layer, Network
from cloud_trainer.metrics import compute_ccc_loss
from cloud_trainer.progress import ProgressCallback
from cloud_trainer.training.head import HeadModule
from cloud_trainer.training.loop import fork_seeded_rng, train_model
from cloud_trainer.training.recipe import Recipe, Simulation
from cloud_trainer.training.supervised_projection import MAX_SUPERVISED_AXES
from cloud_trainer.training.user_simulation import ReferenceStatistics, UserBatch, UserSampler

_VALIDATION_USERS: Final = 256


def fit_on_simulated_users(
    sampler: UserSampler,
    labels: Tensor,
    recipe: Recipe,
    simulation: Simulation,
    *,
    reference: ReferenceStatistics,
    held_out: Set[str],
    seed: int,
    on_progress: ProgressCallback,
) -> Network:
    """Train the head, with early stopping on the `held_out` speakers. `labels` has a row for each dataset row."""
    training = [index for index, speaker in enumerate(sampler.speakers) if speaker not in held_out]
    development = [index for index, speaker in enumerate(sampler.speakers) if speaker in held_out]
    user_count = min(simulation.users, recipe.batch_size)
    rng, clip_count = np.random.default_rng(seed), recipe.batch_size // user_count
    sample_users = partial(sampler.sample_users, reference=reference, rng=rng, clip_count=clip_count)
    steps = max(math.ceil(len(labels) / recipe.batch_size), simulation.min_steps)
    validation = sample_users(development, user_count=_VALIDATION_USERS) if development else None
    input_gains = labels.new_ones(sampler.dimensions)
    if recipe.mood_axes:
        input_gains[:-MAX_SUPERVISED_AXES] = simulation.component_gain

    def compute_loss(batch: UserBatch) -> Tensor:
        """CCC is computed within each corpus, so that identifying the corpus does not lower the loss."""
        masks = sampler.corpus_masks[:, batch.rows]
        return masks.mean(1) @ compute_ccc_loss(model(input_gains * batch.inputs), labels[batch.rows], masks).sum(1)

    def iter_epoch_losses() -> Iterator[Tensor]:
        return (compute_loss(sample_users(training, user_count=user_count)) for _ in range(steps))

    with fork_seeded_rng(seed):
        model = HeadModule(sampler.dimensions, recipe).to(labels.device)
        train_model(
            model,
            recipe,
            steps_per_epoch=steps,
            epoch_losses=iter_epoch_losses,
            held_out_loss=partial(compute_loss, validation) if validation else None,
            on_progress=on_progress,
        )
    network = model.freeze()
    (weights, bias), *later_layers = network.layers
    return replace(network, layers=(Layer(input_gains.cpu()[:, None] * weights, bias), *later_layers))
