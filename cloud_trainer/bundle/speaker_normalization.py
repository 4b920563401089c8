"""Speaker normalization: the offset, computed from a profile, that is subtracted from a user's coordinates."""

from collections.abc import Mapping
from typing import Final, NamedTuple

import torch
from torch import Tensor

from export.profile import STEP_FACTOR

_FLOAT16_SIGNIFICAND_BITS: Final = 11
_LONG_ENROLMENT_COUNTS: Final = (11, 15)
"""The estimated counts over which `long_enrolment_bias` ramps up. 200 s in segments of 10 s estimate at 15 to 20."""


class SpeakerNormalizer(NamedTuple):
    """Gated mean normalization, which moves a user's enrolment mean toward the mean of everyday speech.

    The gate is an MLP on the supervised axes, which are the last coordinates. It estimates the probability that the
    enrolment was everyday speech, so an angry or a sad enrolment does not become the user's neutral.
    """

    reference_mean: Tensor
    """The mean coordinates of everyday speech."""
    strength: Tensor
    """The fraction of the user's offset from `reference_mean` that a long everyday enrolment removes."""
    hidden_weights: Tensor
    """Shape (2, axes, units): for the profile's mean and for its standard deviation."""
    hidden_bias: Tensor
    output_weights: Tensor
    output_bias: Tensor
    prior_count: Tensor = torch.zeros(())
    """The offset of an enrolment of n segments is shrunk by n / (n + `prior_count`). Older bundles have 0."""
    long_enrolment_bias: Tensor = torch.zeros(())
    """Added to the gate's logit for a long enrolment, which is rarely a single emotion. Older bundles have 0."""

    def __call__(self, means: Tensor, stds: Tensor) -> Tensor:
        """Return each user's offset. The arguments and the result have shape (users, dimensions)."""
        counts, (start, end) = estimate_segment_counts(stds), _LONG_ENROLMENT_COUNTS
        ramp = ((counts - start) / (end - start)).clamp(0, 1)
        gate = (self.compute_gate_logits(means, stds) + ramp * self.long_enrolment_bias).sigmoid()
        return (gate * self.strength * counts / (counts + self.prior_count))[:, None] * (means - self.reference_mean)

    def compute_gate_logits(self, means: Tensor, stds: Tensor) -> Tensor:
        """Return the log odds that each enrolment was everyday speech."""
        axes = slice(-self.hidden_weights.shape[1], None)
        hidden = (means - self.reference_mean)[:, axes] @ self.hidden_weights[0] + stds[:, axes] @ self.hidden_weights[
            1
        ]
        return (hidden + self.hidden_bias).relu() @ self.output_weights + self.output_bias


class LinearNormalizer(NamedTuple):
    """The normalizer of format 1 bundles: a diagonal plus low-rank linear map of the profile's mean."""

    diagonal: Tensor
    down: Tensor
    up: Tensor

    def __call__(self, means: Tensor, stds: Tensor) -> Tensor:
        return means * self.diagonal + means @ self.down @ self.up


type Normalizer = SpeakerNormalizer | LinearNormalizer

_STORED_KEYS: Final[Mapping[type[Normalizer], tuple[str, ...]]] = {
    SpeakerNormalizer: ("centre", "share", "first_weights", "first_bias", "last_weights", "last_bias", "prior", "long"),
    LinearNormalizer: ("keep", "down", "up"),
}


def estimate_segment_counts(stds: Tensor) -> Tensor:
    """Estimate each enrolment's duration, in multiples of its longest segment, from the quantization of its profile.

    A profile's standard deviations are odd multiples of half a step, and the step is the power of two nearest to
    `STEP_FACTOR * std / count`. So the odd factor of each value is about `2 * count / STEP_FACTOR`.
    """
    significands = (torch.frexp(stds).mantissa * 2**_FLOAT16_SIGNIFICAND_BITS).long().clamp(min=1)
    odd_factors = significands / (significands & -significands)
    return STEP_FACTOR / 2 * odd_factors.mean(dim=1)


def serialize_normalizer(normalizer: Normalizer) -> dict[str, Tensor]:
    return {f"baseline.{key}": part for key, part in zip(_STORED_KEYS[type(normalizer)], normalizer, strict=True)}


def parse_normalizer(tensors: Mapping[str, Tensor]) -> Normalizer | None:
    """Return the normalizer among a network's stored `tensors`, or None if it has none."""
    for kind, keys in _STORED_KEYS.items():
        if parts := [tensors[name] for key in keys if (name := f"baseline.{key}") in tensors]:
            return kind(*parts)
    return None
