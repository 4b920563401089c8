"""Fits many users' heads in one batch: speaker normalization, neighbour search and last-layer fine-tuning."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from cloud_trainer.bundle import Bundle, Layer
from cloud_trainer.personalization.search import NeighbourSearch, stack_gmms
from cloud_trainer.personalization.settings import Settings, SettingsError
from cloud_trainer.personalization.tuning import LastLayerTuner
from cloud_trainer.personalization.weights import PersonalWeights
from edge_sdk.errors import ModelError
from edge_sdk.model import Manifest, Profile

if TYPE_CHECKING:
    from cloud_trainer.studies.strategies import PoolStrategy
    from cloud_trainer.training import Recipe


class Personalizer:
    """Fits personal heads for one bundle. It is thread-safe.

    In the individual scope, a user's head does not depend on the other users in the batch.

    Args:
        bundle: The initial heads, and the bank that is searched for each user's neighbours.
        settings: The default is `Settings()`, and `PAPER` has the paper's.
        device: The torch device.
        recipe: The training recipe of the weighting strategy. The default is the preset with the bundle's head input.

    Attributes:
        network: The network that personal heads are initialized from.
        candidates: The indices of the bank's speakers who can be neighbours.

    Raises:
        SettingsError: The settings need speakers that the bundle's bank lacks.
    """

    def __init__(
        self, bundle: Bundle, settings: Settings | None = None, *, device: str = "cpu", recipe: Recipe | None = None
    ) -> None:
        settings, bank = settings or Settings(), bundle.bank
        self.bundle, self.settings, self.device, self.recipe = bundle, settings, torch.device(device), recipe
        self.network = bundle.personal if settings.baseline and settings.strategy != "weighting" else bundle.base
        self._method_id = settings.id
        self._get_template = cache(lambda network: network.build_template(bundle.manifest.bundle_id))
        self._get_template(self.network)

        is_held_out = np.isin(bank.speakers, bank.development if settings.stopping == "development" else ())
        self.candidates = np.flatnonzero(~is_held_out)
        self._neighbour_count = min(settings.neighbours, len(self.candidates))
        if not self._neighbour_count and settings.uses_pool_strategy:
            raise SettingsError("the bundle's bank has no speakers to adapt to")
        if self._neighbour_count and settings.stopping == "development" and not is_held_out.any():
            raise SettingsError('stopping="development", but the bundle has no development speakers: use "adaptation"')

        gmms = [bank.profiles[index].gmm for index in self.candidates]
        self._search = NeighbourSearch(stack_gmms(gmms, self.device)) if self._neighbour_count else None
        self.tuner = LastLayerTuner(bank, self.network, settings, is_held_out[bank.row_speakers], self.device)
        tunes_individually = self._neighbour_count and not settings.uses_pool_strategy
        self._subsets = self.tuner.sample_subsets(self._neighbour_count) if tunes_individually else None

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the bundle's files and the settings. A Dask worker rebuilds the rest on its own device."""
        return _rebuild, (self.bundle.manifest, self.bundle.files, self.settings, str(self.device), self.recipe)

    @cached_property
    def pool_strategy(self) -> PoolStrategy:
        """The paper's global scope and weighting strategy. They are imported on first use, so no server loads them."""
        from cloud_trainer.studies.strategies import PoolStrategy

        return PoolStrategy(self)

    def fit(self, profiles: Sequence[Profile], *, neighbours: Tensor | None = None) -> list[PersonalWeights]:
        """Personalize a batch of users.

        Args:
            profiles: One for each user. In the global scope they are the pool.
            neighbours: Indices into the bank, of shape (users, count), which replace the search.

        Returns:
            Each user's weights, in order. `head` exports them to ONNX.

        Raises:
            ModelError: A profile belongs to another space than the bundle's.
            SettingsError: The strategy is oversampling, and the pool has one user.
        """
        for profile in profiles:
            if profile.space_id != self.bundle.space.id:
                raise ModelError(f"the profile was made for space {profile.space_id}, not for {self.bundle.space.id}")
        if not profiles:
            return []
        if neighbours is None or not self._neighbour_count:
            neighbours = self.find_neighbours(profiles)
        names = [tuple(self.bundle.bank.speakers[index] for index in row) for row in neighbours.tolist()]
        if self.settings.uses_pool_strategy:
            return self.pool_strategy.fit(profiles, neighbours, names)
        if self._subsets:
            last = self.tuner.tune_each(self._subsets, neighbours.to(self.device))
        else:
            last = self.tuner.expand_initial_layer(len(profiles))
        return self.normalize_speakers(profiles, last, names, self._method_id)

    def find_neighbours(self, profiles: Sequence[Profile]) -> Tensor:
        """Return the bank indices of each profile's neighbours, nearest first, in shape (users, count)."""
        if self._search is None or not profiles:
            return torch.empty(len(profiles), self._neighbour_count, dtype=torch.int64)
        users = stack_gmms([profile.gmm for profile in profiles], self.device)
        return torch.from_numpy(self.candidates)[self._search.find_nearest(users, self._neighbour_count).cpu()]

    def normalize_speakers(
        self, profiles: Sequence[Profile], last: Layer, neighbours: Sequence[tuple[str, ...]], method_id: str
    ) -> list[PersonalWeights]:
        """Combine each user's speaker normalization with their fine-tuned `last` layer.

        The neighbours' labels must not move the zero that normalization sets. So the output bias is corrected until
        the profile's mean has the same scores as before fine-tuning.
        """
        network = self.tuner.network
        first_biases = network.compute_first_bias(profiles)
        if network.normalizer is not None:
            means = torch.from_numpy(np.array([profile.mean for profile in profiles])).to(self.device)
            hidden = network.compute_hidden(means[:, None], first_biases)
            last = Layer(last.weights, last.bias + (network.layers[-1](hidden) - last(hidden)))
        parts = (part.cpu() for part in (first_biases, *last))
        return [
            PersonalWeights(first_bias, Layer(weights, bias), names, self.network, method_id)
            for first_bias, weights, bias, names in zip(*parts, neighbours, strict=True)
        ]

    def head(self, weights: PersonalWeights) -> bytes:
        """Return the ONNX file that a device runs for `weights`."""
        network, bundle_id = weights.network, self.bundle.manifest.bundle_id
        template = network.build_template(bundle_id) if weights.retrained else self._get_template(network)
        first_bias, *last = (part.half().float() for part in (weights.first_bias, *weights.last))
        return network.export_head(template, first_bias, Layer(*last))

    def weights_from_bytes(self, data: bytes) -> PersonalWeights:
        """Parse the output of `PersonalWeights.to_bytes` for this bundle, whichever settings produced it.

        Raises:
            ModelError: `data` is corrupt, or does not fit the bundle.
        """
        return PersonalWeights.from_bytes(data, self.bundle)


def _rebuild(
    manifest: Manifest, files: Mapping[str, bytes], settings: Settings, device: str, recipe: Recipe | None
) -> Personalizer:
    return Personalizer(Bundle(manifest, files), settings, device=device, recipe=recipe)
