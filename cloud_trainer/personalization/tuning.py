"""Samples adaptation sets from the bank, and fine-tunes a batch of last layers on them by SGD on 1 - CCC."""

from collections.abc import Sequence
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cloud_trainer.bundle import Bank, Layer, Network
from cloud_trainer.bundle.speaker_normalization import SpeakerNormalizer
from cloud_trainer.metrics import compute_ccc_loss
from cloud_trainer.personalization.scratch import get_scratch_buffer
from cloud_trainer.personalization.settings import Settings
from edge_sdk.types import Floats, Ints

_MAX_HIDDEN_VALUES_PER_GROUP: Final = {"cpu": 2**21, "cuda": 2**28}
_BANK_CHUNK_ROWS: Final = 4096


class HiddenRows(NamedTuple):
    """The last layer's inputs and targets. With a leading dimension of users, each user has their own rows."""

    hidden: Tensor
    """Shape (towers, rows, units)."""
    labels: Tensor
    """Shape (rows, scales)."""
    repeats: Tensor | None = None
    """The sample weights, of shape (rows,)."""

    def take(self, rows: Tensor, *, out: Tensor | None = None) -> HiddenRows:
        """Select by indices of shape (rows,), or for each user by indices of shape (users, rows)."""
        hidden = torch.index_select(self.hidden, 1, rows.flatten(), out=out)
        hidden = torch.unflatten(hidden, 1, rows.shape).movedim(0, -3)
        labels = self.labels[rows].mT.contiguous().mT  # the memory layout of `compute_outputs`
        return HiddenRows(hidden, labels, None if self.repeats is None else self.repeats[rows])

    def compute_outputs(self, last: Layer) -> Tensor:
        """Apply each user's `last` layer. The shape is (users, towers, outputs, rows), which vectorizes over rows."""
        return torch.einsum("...tuo,...tru->...tor", last.weights, self.hidden) + last.bias.mT

    def compute_loss(self, outputs: Tensor) -> Tensor:
        """Return the loss of the result of `compute_outputs`, in shape (users, scales)."""
        return compute_ccc_loss(outputs.flatten(1, 2).mT, self.labels, self.repeats)


class SpeakerSubsets:
    """The rows that each bank speaker contributes to any user's adaptation set, concatenated."""

    def __init__(self, rows: HiddenRows, lengths: Tensor) -> None:
        self.rows, self.lengths, self._ends = rows, lengths, lengths.cumsum(0)

    def gather(self, neighbours: Tensor) -> HiddenRows:
        """Return each user's adaptation set in this thread's scratch buffer, padded with unlabelled rows."""
        ends = self.lengths[neighbours].cumsum(1)
        positions = torch.arange(int(ends.max()), device=ends.device).repeat(len(ends), 1)
        owners = torch.searchsorted(ends, positions, right=True).clamp(max=ends.shape[1] - 1)
        is_padding = positions >= ends[:, -1:]
        rows = (positions + (self._ends[neighbours] - ends).gather(1, owners)).masked_fill(is_padding, 0)
        towers, _, units = self.rows.hidden.shape
        sets = self.rows.take(rows, out=get_scratch_buffer(towers, rows.numel(), units, device=rows.device))
        sets.labels.masked_fill_(is_padding[..., None], torch.nan)
        return sets


class LastLayerTuner:
    """Fine-tunes the last layer of `network` on rows of `bank`. `is_validation` masks the rows for early stopping."""

    def __init__(
        self, bank: Bank, network: Network, settings: Settings, is_validation: NDArray[np.bool_], device: torch.device
    ) -> None:
        self.network, self.is_validation = network.to(device), is_validation
        self._bank, self._settings, self._device = bank, settings, device
        self._labels = _scale_labels(bank, network)

    def compute_hidden_rows(self, mask: NDArray[np.bool_]) -> HiddenRows:
        """Run the hidden layers on the bank rows in `mask`, each with its own speaker's normalization."""
        bank, rows, speakers = self._bank, np.flatnonzero(mask), self._bank.row_speakers
        biases = self.network.compute_first_bias(bank.profiles)[:, :, 0].transpose(0, 1)
        hidden = [
            self.network.compute_hidden(
                self._to_tensor(bank.inputs[chunk]), biases[:, self._to_tensor(speakers[chunk])]
            )
            for chunk in np.split(rows, range(_BANK_CHUNK_ROWS, len(rows), _BANK_CHUNK_ROWS))
        ]
        return HiddenRows(torch.cat(hidden, 1), self._to_tensor(self._labels[rows]))

    def sample_subsets(self, neighbour_count: int) -> SpeakerSubsets:
        """Sample `settings.seconds / neighbour_count` seconds of each speaker."""
        bank, settings = self._bank, self._settings
        mask = sample_rows(bank, np.ones_like(bank.counts), settings.seconds / neighbour_count, settings.seed) > 0
        return SpeakerSubsets(self.compute_hidden_rows(mask), self._to_tensor(np.bincount(bank.row_speakers[mask])))

    def expand_initial_layer(self, user_count: int) -> Layer:
        return Layer(*(part.expand(user_count, *part.shape) for part in self.network.layers[-1]))

    def tune_each(self, subsets: SpeakerSubsets, neighbours: Tensor) -> Layer:
        """Return a last layer for each user, tuned on the subsets of their row of `neighbours`."""
        # Sorting by row count minimizes padding, and lets each group reuse the previous group's memory.
        row_counts, order = subsets.lengths[neighbours].sum(1).sort(descending=True)
        values_per_user = int(row_counts[0]) * subsets.rows.hidden[:, 0].numel()
        group_size = max(_MAX_HIDDEN_VALUES_PER_GROUP[self._device.type] // values_per_user, 1)

        def tune_group(group: Tensor) -> Layer:
            sets = subsets.gather(group)
            return self.tune(len(group), [sets], sets)

        layers = map(tune_group, torch.split(neighbours[order], group_size))
        return Layer(*(torch.cat(parts)[order.argsort()] for parts in zip(*layers, strict=True)))

    def tune(self, user_count: int, batches: Sequence[HiddenRows], adaptation_set: HiddenRows) -> Layer:
        """Return a last layer for each user. An epoch takes one step on each of `batches`.

        With early stopping, each user keeps each scale's epoch of least validation loss, which may be the initial one.
        """
        settings = self._settings
        validation = adaptation_set if settings.stopping == "adaptation" else self._development_rows
        # With units as the innermost dimension, the products are 3x as fast.
        last = Layer(*(part.mT.contiguous().mT for part in self.expand_initial_layer(user_count)))
        if validation is None and len(batches) == 1 and batches[0].hidden.shape[-2] < last.weights.shape[-2]:
            return _tune_in_dual_form(last, batches[0], settings)
        velocities = [torch.zeros_like(part) for part in last]
        best, best_loss = last, validation.compute_loss(validation.compute_outputs(last)) if validation else None
        for _ in range(settings.steps):
            for batch in batches:
                with torch.enable_grad():
                    leaf = Layer(*(part.detach().requires_grad_() for part in last))
                    gradients = torch.autograd.grad(batch.compute_loss(batch.compute_outputs(leaf)).sum(), leaf)
                velocities = [g.add(v, alpha=settings.momentum) for g, v in zip(gradients, velocities, strict=True)]
                last = Layer(*(p.sub(v, alpha=settings.learning_rate) for p, v in zip(last, velocities, strict=True)))
            if validation and best_loss is not None:
                loss = validation.compute_loss(validation.compute_outputs(last))
                improved = (loss < best_loss).view(last.bias.shape)
                best = Layer(*(new.where(improved, old) for new, old in zip(last, best, strict=True)))
                best_loss = best_loss.fmin(loss)
        return best if validation else last

    @cached_property
    def _development_rows(self) -> HiddenRows | None:
        return self.compute_hidden_rows(self.is_validation) if self.is_validation.any() else None

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def sample_rows(bank: Bank, subset_counts: Ints, subset_s: float, seed: int) -> Ints:
    """Return how often each bank row is sampled when each speaker contributes `subset_counts` subsets.

    A subset has `subset_s` seconds, or all of the speaker's speech if that is less. Rows are taken in one seeded order
    for each speaker, which wraps around.
    """
    speakers = bank.row_speakers
    order = np.lexsort((np.random.default_rng(seed).random(len(speakers)), speakers))
    seconds = bank.seconds[order].astype(np.float64)
    totals = np.bincount(speakers, seconds)
    starts = (np.cumsum(seconds) - seconds - (np.cumsum(totals) - totals)[speakers]) / totals[speakers]
    passes = (subset_counts * np.minimum(subset_s / totals, 1))[speakers]
    repeats = np.empty(len(speakers), np.int64)
    repeats[order] = np.ceil(passes - starts.clip(0))
    return repeats


def _tune_in_dual_form(last: Layer, rows: HiddenRows, settings: Settings) -> Layer:
    """Take the same steps as `LastLayerTuner.tune`, at less cost when there are fewer rows than hidden units.

    Each update is a linear combination of the rows, so it changes the outputs through the rows' Gram matrix. The loop
    tracks only the outputs and the coefficients, and the layer is updated once at the end.
    """
    gram = (rows.hidden @ rows.hidden.mT).add_(1)  # the bias is a unit whose value is always 1
    outputs = rows.compute_outputs(last)
    velocity, coefficients = torch.zeros_like(outputs), torch.zeros_like(outputs)
    for _ in range(settings.steps):
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(rows.compute_loss(leaf).sum(), leaf)
        velocity = gradient.add(velocity, alpha=settings.momentum)
        coefficients.sub_(velocity, alpha=settings.learning_rate)
        outputs.sub_(velocity @ gram, alpha=settings.learning_rate)
    return Layer(last.weights + (coefficients @ rows.hidden).mT, last.bias + coefficients.sum(-1).unsqueeze(-2))


def _scale_labels(bank: Bank, network: Network) -> Floats:
    """Return the bank's labels, scaled to the standard deviation of the network's scores on the bank.

    Calibration scales a head's outputs for unseen speakers, and fine-tuning on unscaled labels would undo that.
    """
    if not isinstance(network.normalizer, SpeakerNormalizer) or not len(bank.labels):
        return bank.labels
    rows = slice(None, None, len(bank.labels) // _BANK_CHUNK_ROWS + 1)
    score_stds = network.predict_scores(torch.from_numpy(bank.inputs[rows])).numpy().std(axis=0)
    gains = (score_stds / np.ma.masked_invalid(bank.labels[rows]).std(axis=0)).filled(1)
    labels: Floats = bank.labels * gains.astype(np.float32)
    return labels
