"""Finds the bank speakers p with the least divergence KL(p, q) from a user's GMM q."""

import math
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cloud_trainer.personalization.scratch import get_scratch_buffer
from edge_sdk.model import DiagonalGmm

_SHORTLIST_SIZE: Final = 12
_SAMPLES_PER_COMPONENT: Final = 128
_PAIRS_PER_CHUNK: Final = {"cpu": 192, "cuda": 2**14}  # on a CPU, their samples must fit in the cache


class GmmBatch(NamedTuple):
    """Diagonal GMMs, stacked along a leading dimension."""

    weights: Tensor
    means: Tensor
    variances: Tensor

    def compute_log_density(self, points: Tensor) -> Tensor:
        """Return each GMM's log density at `points`, in shape (gmms, points)."""
        joint = self.compute_natural_parameters() @ _compute_statistics(points, 0.0).T
        largest = joint.amax(1)
        return _log_sum_exp2(joint.sub_(largest[:, None]).div_(math.log(2)), 1) + largest

    def compute_natural_parameters(self) -> Tensor:
        """Return each component's coefficients of x², x and 1 in its log joint density."""
        precisions = 1 / self.variances
        normaliser = (self.means**2 * precisions + (2 * math.pi * self.variances).log()).sum(-1)
        return torch.cat(
            [-precisions / 2, self.means * precisions, (self.weights.log() - normaliser / 2)[..., None]], -1
        )


def stack_gmms(gmms: Sequence[DiagonalGmm], device: torch.device) -> GmmBatch:
    arrays = (np.stack([getattr(gmm, name) for gmm in gmms]) for name in GmmBatch._fields)
    return GmmBatch(*(torch.from_numpy(array).to(device) for array in arrays))


def _compute_statistics(means: Tensor, variances: Tensor | float) -> Tensor:
    return torch.cat([means**2 + variances, means, torch.ones_like(means[..., :1])], -1)


def _log_sum_exp2(bits: Tensor, dim: int) -> Tensor:
    """Return log(sum(2 ** bits)), overwriting `bits`. exp2 is faster than exp unless it underflows."""
    return bits.clamp_(-40, 120).exp2_().sum(dim).log_()


def _sample_normal(components: int, dimensions: int) -> Tensor:
    """Return antithetic, whitened normal samples. Their exact first three moments cut the variance to a third."""
    noise = torch.randn(components, _SAMPLES_PER_COMPONENT // 2, dimensions, generator=torch.Generator().manual_seed(0))
    white: Tensor = torch.linalg.qr(noise).Q * math.sqrt(_SAMPLES_PER_COMPONENT / 2)
    return torch.cat([white, -white], 1)


class NeighbourSearch:
    """Ranks a bank's speakers by their KL divergence from each user.

    All GMMs are MAP-adapted from one UBM, so their components correspond, and one matrix product gives the matched-pair
    bound of every divergence. For a shortlist, Monte Carlo estimates the remainder: the overlap between components.
    """

    def __init__(self, bank: GmmBatch) -> None:
        self._bank, natural = bank, bank.compute_natural_parameters()
        # In float32 the bound's large terms cancel, and a batch's rounding can then swap two close neighbours.
        self._moments = (bank.weights[..., None] * _compute_statistics(bank.means, bank.variances)).flatten(1).double()
        self._self_bound = (self._moments * natural.flatten(1)).sum(1)
        self._samples = (_compute_statistics(_sample_normal(*bank.means.shape[1:]), 0.0).mT / math.log(2)).to(
            natural.device
        )
        all_speakers = torch.arange(len(natural), device=natural.device)
        self._self_overlap = self._estimate_overlap(natural, all_speakers[:, None])[:, 0]

    def find_nearest(self, users: GmmBatch, count: int) -> Tensor:
        """Return the indices of each user's `count` nearest speakers, nearest first."""
        natural = users.compute_natural_parameters()
        bounds = self._self_bound - natural.flatten(1).double() @ self._moments.T
        bounds, shortlist = bounds.topk(min(max(_SHORTLIST_SIZE, 2 * count), len(self._moments)), largest=False)
        divergences = bounds + self._self_overlap[shortlist] - self._estimate_overlap(natural, shortlist)
        return shortlist.gather(1, divergences.topk(count, largest=False).indices)

    def _estimate_overlap(self, natural: Tensor, speakers: Tensor) -> Tensor:
        """For each GMM q and each speaker p in its row, return the mean of -log q(c | x) over p's pairs (c, x)."""
        group = max(_PAIRS_PER_CHUNK[natural.device.type] // speakers.shape[1], 1)
        groups = torch.split(natural, group), torch.split(speakers, group)
        return torch.cat(list(map(self._estimate_chunk_overlap, *groups, strict=True)))

    def _estimate_chunk_overlap(self, natural: Tensor, speakers: Tensor) -> Tensor:
        # Dimensions are p's component c, the GMM q, q's component k, the speaker p, and coefficients or samples.
        weights, means, variances = (part[speakers].movedim(2, 0).unsqueeze(2) for part in self._bank)
        log_odds = natural - natural.transpose(0, 1)[:, :, None]  # log q(k, x) - log q(c, x)
        squares, lines, _ = torch.split(log_odds[..., None, :], means.shape[-1], -1)
        # With x = mean + std * z, the log_odds are a quadratic in z, and all speakers share the samples of z.
        constants = log_odds @ _compute_statistics(means.squeeze(2), 0.0).mT
        slopes = lines.addcmul(squares, means, value=2) * variances.sqrt()
        coefficients = torch.cat([squares * variances, slopes, constants[..., None]], -1)
        bits = get_scratch_buffer(*constants.shape, _SAMPLES_PER_COMPONENT, device=natural.device)
        torch.bmm(coefficients.flatten(1, 3), self._samples, out=bits.flatten(1, 3))
        return (weights.squeeze(2) * _log_sum_exp2(bits, 2).mean(-1)).sum(0)
