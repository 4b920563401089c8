"""The strategies of Sridhar and Busso (2022, section 5.3) that a server never runs: user pools and weighting."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
import torch
from torch import Tensor

from cloud_trainer.bundle import Layer, Network
from cloud_trainer.personalization import Personalizer, PersonalWeights, SettingsError
from cloud_trainer.personalization.settings import SINGLE_USER_OVERSAMPLING
from cloud_trainer.personalization.tuning import sample_rows
from cloud_trainer.training import PRESETS, fit_network
from edge_sdk.model import Profile
from edge_sdk.model.manifest import compute_content_id
from edge_sdk.types import Ints

_BATCH_SIZE: Final = 128
_TRAINING_LOCK: Final = threading.Lock()  # training seeds torch's global generator


class PoolStrategy:
    """Fits one head for a pool of users, from how often each bank speaker is a neighbour in the pool.

    Weighting in the individual scope treats each user as a pool of one.
    """

    def __init__(self, personalizer: Personalizer) -> None:
        self._personalizer, self._settings, self._bank = personalizer, personalizer.settings, personalizer.bundle.bank

    def fit(
        self, profiles: Sequence[Profile], neighbours: Tensor, names: Sequence[tuple[str, ...]]
    ) -> list[PersonalWeights]:
        """Return the result of `Personalizer.fit`, given each user's `neighbours` and their `names`."""
        if self._settings.scope == "global":
            heads = self.apply_pool(profiles, self.fit_pool(self.count_neighbours(neighbours), len(profiles)))
        else:
            pools = (self.fit_pool(self.count_neighbours(row), 1) for row in neighbours)
            heads = [replace(pool, method=self._settings.id) for pool in pools]
        return [replace(head, neighbours=row) for head, row in zip(heads, names, strict=True)]

    def count_neighbours(self, neighbours: Tensor) -> Ints:
        """Return how often each bank speaker occurs in `neighbours`. The counts of a pool's parts add up."""
        return np.bincount(neighbours.cpu().numpy().ravel(), minlength=len(self._bank.speakers))

    def get_method_id(self, neighbour_counts: Ints) -> str:
        """Return the `method` of the heads of a pool with `neighbour_counts`."""
        return compute_content_id(self._settings.id, neighbour_counts.tolist())

    def sample_adaptation_set(self, neighbour_counts: Ints, user_count: int) -> Ints:
        """Return how often each bank row occurs in the adaptation set of a pool.

        Oversampling takes a subset for each time that a speaker is a neighbour, and the other strategies take one.
        """
        settings = self._settings
        counts = neighbour_counts if settings.strategy == "oversampling" else np.minimum(neighbour_counts, 1)
        return sample_rows(self._bank, counts, user_count * settings.seconds / counts.sum(), settings.seed)

    def fit_pool(self, neighbour_counts: Ints, user_count: int) -> PersonalWeights:
        """Fit the head that a pool shares. It has no speaker normalization, which `apply_pool` adds."""
        personalizer, settings, method = self._personalizer, self._settings, self.get_method_id(neighbour_counts)
        if settings.strategy == "oversampling" and user_count == 1:
            raise SettingsError(SINGLE_USER_OVERSAMPLING)
        repeats = self.sample_adaptation_set(neighbour_counts, user_count)
        if settings.strategy == "weighting":
            network = self._retrain(repeats)
            return PersonalWeights(network.layers[0].bias, network.layers[-1], (), network, method, retrained=True)
        rows = personalizer.tuner.compute_hidden_rows(repeats > 0)
        rows = rows._replace(repeats=torch.from_numpy(repeats[repeats > 0]).to(personalizer.device))
        order = torch.from_numpy(np.random.default_rng(settings.seed).permutation(len(rows.labels)))
        batches = order.to(personalizer.device).tensor_split(-(-len(order) // _BATCH_SIZE))
        last = Layer(*(part[0].cpu() for part in personalizer.tuner.tune(1, list(map(rows.take, batches)), rows)))
        return PersonalWeights(personalizer.network.layers[0].bias, last, (), personalizer.network, method)

    def apply_pool(self, profiles: Sequence[Profile], pool: PersonalWeights) -> list[PersonalWeights]:
        """Return each user's weights: the result of `fit_pool` with their own speaker normalization."""
        if pool.retrained or not profiles:
            return [pool] * len(profiles)
        last = Layer(*(part.to(self._personalizer.device).expand(len(profiles), *part.shape) for part in pool.last))
        return self._personalizer.normalize_speakers(profiles, last, [()] * len(profiles), pool.method)

    def _retrain(self, repeats: Ints) -> Network:
        """Train a network from scratch on the whole bank, with `settings.ratio` as the adaptation set's weight."""
        personalizer, bank, base = self._personalizer, self._bank, self._personalizer.bundle.base
        recipe = personalizer.recipe or next(each for each in PRESETS.values() if each.reads == base.input_name)
        held_out = personalizer.tuner.is_validation
        with _TRAINING_LOCK:
            network = fit_network(
                bank.inputs[~held_out],
                bank.labels[~held_out],
                recipe,
                weights=np.where(repeats, self._settings.ratio, 1).astype(np.float32)[~held_out],
                development=(bank.inputs[held_out], bank.labels[held_out]) if held_out.any() else None,
                seed=self._settings.seed,
                device=str(personalizer.device),
            )
        network = replace(network, emotion_classifier=base.emotion_classifier)
        return Network.from_bytes(network.to_bytes())  # rounds to float16, as the ONNX file does
