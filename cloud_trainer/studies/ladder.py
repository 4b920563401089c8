"""The ladder network, a baseline of section 6.7: a noisy encoder, and a decoder that denoises each of its layers."""

from itertools import pairwise
from typing import Final

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, mse_loss

from cloud_trainer.bundle import Layer, Network
from cloud_trainer.metrics import compute_ccc_loss
from cloud_trainer.training.loop import fork_seeded_rng, train_on_rows
from cloud_trainer.training.recipe import Recipe
from edge_sdk.types import SCALES, Floats

NOISE_VARIANCE: Final = 0.3


def fit_ladder(
    inputs: Floats,
    labels: Floats,
    recipe: Recipe,
    *,
    development: tuple[Floats, Floats],
    seed: int = 0,
    device: str = "cpu",
) -> Network:
    """Train one network of the recipe's size for all three scales, with Gaussian noise instead of dropout."""
    x, y, development_x, development_y = (
        torch.as_tensor(array, device=device) for array in (inputs, labels, *development)
    )

    def compute_batch_loss(rows: Tensor) -> Tensor:
        scores, reconstruction = model.denoise(x[rows])
        return compute_ccc_loss(scores, y[rows]).sum() + reconstruction

    with fork_seeded_rng(seed):
        model = LadderNetwork(x.shape[1], recipe.units).to(device)
        train_on_rows(
            model,
            recipe,
            rows=len(x),
            batch_loss=compute_batch_loss,
            held_out_loss=lambda: compute_ccc_loss(model(development_x)[0], development_y).sum(),
        )
    return Network(recipe.reads, model.freeze()).to("cpu")


class LadderNetwork(nn.Module):
    def __init__(self, inputs: int, units: tuple[int, ...]) -> None:
        super().__init__()
        widths = inputs, *units
        self.encoder_layers = nn.ModuleList(nn.Linear(lower, upper, bias=False) for lower, upper in pairwise(widths))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width, affine=False) for width in units)
        self.biases = nn.ParameterList(torch.zeros(width) for width in units)
        self.output = nn.Linear(units[-1], len(SCALES))
        self.decoder_layers = nn.ModuleList(
            nn.Linear(upper, lower, bias=False) for lower, upper in pairwise([*widths, len(SCALES)])
        )
        self.combinators = nn.ModuleList(Combinator(width) for width in widths)

    def forward(self, inputs: Tensor, *, noisy: bool = False) -> tuple[Tensor, list[Tensor]]:
        """Return the scores and each layer's output before bias and ReLU. Only a clean pass updates statistics."""

        def add_noise(values: Tensor) -> Tensor:
            return values + NOISE_VARIANCE**0.5 * torch.randn_like(values) if noisy else values

        layers = [hidden := add_noise(inputs)]
        for linear, norm, bias in zip(self.encoder_layers, self.norms, self.biases, strict=True):
            layers.append(add_noise((_normalize if noisy else norm)(linear(hidden))))
            hidden = (layers[-1] + bias).relu()
        return self.output(hidden), layers

    def denoise(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the noisy pass's scores, and the decoder's reconstruction loss summed over layers."""
        with torch.no_grad():
            _, clean = self.forward(inputs)
        scores, noisy = self.forward(inputs, noisy=True)
        reconstruction, errors = scores, []
        for level in reversed(range(len(clean))):
            reconstruction = self.combinators[level](
                noisy[level], _normalize(self.decoder_layers[level](reconstruction))
            )
            errors.append(mse_loss(reconstruction, clean[level]))
        return scores, torch.stack(errors).sum()

    @torch.no_grad()
    def freeze(self) -> tuple[Layer, ...]:
        """Return the clean encoder's layers, with batch normalization folded in."""
        pairs = []
        for linear, norm, bias in zip(self.encoder_layers, self.norms, self.biases, strict=True):
            state = linear.state_dict() | norm.state_dict()
            gain = (state["running_var"] + 1e-5).rsqrt()
            pairs.append((state["weight"].T * gain, bias - state["running_mean"] * gain))
        pairs.append((self.output.weight.T.clone(), self.output.bias.clone()))
        return tuple(Layer(weights[None], bias[None, None]) for weights, bias in pairs)


class Combinator(nn.Module):
    """Denoises a unit from its noisy value z and the decoder's u: an affine map of (z, u, zu) plus a sigmoid of one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.factors = nn.Parameter(torch.tensor([0.0, 1, 0, 0, 0, 1, 0, 0, 1])[:, None].repeat(1, width))

    def forward(self, z: Tensor, u: Tensor) -> Tensor:
        linear_term, sigmoid_term = (a + b * z + (c + d * z) * u for a, b, c, d in self.factors[:-1].view(2, 4, -1))
        return torch.addcmul(linear_term, self.factors[-1], sigmoid_term.sigmoid())


def _normalize(values: Tensor) -> Tensor:
    return batch_norm(values, None, None, training=True)
