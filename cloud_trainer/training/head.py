"""The trainable form of a head, and its training on arrays of inputs and labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from cloud_trainer.bundle import Layer, Network
from cloud_trainer.bundle.network import join_towers, stack_towers
from cloud_trainer.metrics import compute_ccc_loss
from cloud_trainer.progress import ProgressCallback, ignore_progress
from cloud_trainer.training.loop import fork_seeded_rng, train_on_rows
from cloud_trainer.training.recipe import Recipe
from edge_sdk.types import SCALES, Floats


class HeadModule(nn.Module):
    """A head with dropout and optional batch normalization. `freeze` removes both."""

    def __init__(self, inputs: int, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        towers = len(SCALES) if recipe.tower_per_scale else 1
        shapes = list(pairwise([inputs, *recipe.units, len(SCALES) // towers]))
        self.weights = nn.ParameterList(
            recipe.initial_scale * torch.empty(towers, i, o).uniform_(-(i**-0.5), i**-0.5) for i, o in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(towers, 1, outputs) for _, outputs in shapes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(towers * units) for units in recipe.units if recipe.batch_norm)

    def forward(self, inputs: Tensor) -> Tensor:
        """Score inputs of shape (rows, inputs). The result has shape (rows, scales), and is not yet clipped."""
        hidden = self._apply_dropout(inputs, self._recipe.input_dropout)
        hidden = hidden.expand(len(self.weights[0]), *hidden.shape)
        for index in range(len(self._recipe.units)):
            hidden = torch.baddbmm(self.biases[index], hidden, self.weights[index])
            if self.norms:
                hidden = self.norms[index](join_towers(hidden)).unflatten(1, (len(hidden), -1)).transpose(0, 1)
            hidden = self._apply_dropout(hidden.relu(), self._recipe.dropout)
        return join_towers(torch.baddbmm(self.biases[-1], hidden, self.weights[-1]))

    @torch.no_grad()
    def freeze(self) -> Network:
        """Return the head as plain tensors on the CPU, with batch normalization folded into the layers."""
        layers = [Layer(weights.clone(), bias.clone()) for weights, bias in zip(self.weights, self.biases, strict=True)]
        for index, norm in enumerate(self.norms):
            weights, bias = layers[index]
            state = {name: part.view_as(bias) for name, part in norm.state_dict().items() if part.ndim}
            gain = state["weight"] / (state["running_var"] + 1e-5).sqrt()
            layers[index] = Layer(weights * gain, (bias - state["running_mean"]) * gain + state["bias"])
        return Network(self._recipe.reads, tuple(layers)).to("cpu")

    def _apply_dropout(self, hidden: Tensor, probability: float) -> Tensor:
        if not (self.training and probability):
            return hidden
        return (
            hidden * (torch.rand_like(hidden) >= probability) / (1 - probability)
        )  # much faster than torch's on a CPU


def fit_network(
    inputs: Floats,
    labels: Floats,
    recipe: Recipe,
    *,
    weights: Floats | None = None,
    development: tuple[Floats, Floats] | None = None,
    emphasis: Sequence[float] = (1.0, 1.0, 1.0),
    seed: int = 0,
    device: str = "cpu",
    on_progress: ProgressCallback = ignore_progress,
) -> Network:
    """Train a head without user simulation, as the paper does.

    Args:
        inputs: The head's inputs, with a row for each clip.
        labels: Each row's valence, arousal and dominance, with NaN where one is missing.
        recipe: The architecture and the optimizer.
        weights: The sample weights.
        development: Inputs and labels for early stopping. Each tower keeps its own best epoch.
        emphasis: The loss weight of each scale if all probability one tower: the multi-task loss of equation 5.
        seed: The seed of the initial weights, the batches and the dropout.
        device: The torch device.
        on_progress: Called after each epoch.

    Returns:
        The head, on the CPU.
    """
    x, y = (torch.as_tensor(array, device=device) for array in (inputs, labels))
    w = torch.ones(len(x), device=device) if weights is None else torch.as_tensor(weights, device=device)
    held_out = [torch.as_tensor(array, device=device) for array in development or ()]

    def fit_tower(scales: Tensor, task: str) -> Network:
        model = HeadModule(x.shape[1], replace(recipe, tower_per_scale=False)).to(device)
        train_on_rows(
            model,
            recipe,
            rows=len(x),
            batch_loss=lambda rows: compute_ccc_loss(model(x[rows]), y[rows], w[rows]) @ scales,
            held_out_loss=(lambda: compute_ccc_loss(model(held_out[0]), held_out[1]) @ scales) if held_out else None,
            on_progress=on_progress,
            task=task,
        )
        return model.freeze()

    with fork_seeded_rng(seed):
        if not recipe.tower_per_scale:
            return fit_tower(torch.tensor(emphasis, device=device), "Training")
        one_hot = torch.eye(len(SCALES), device=device)
        return stack_towers([fit_tower(one_hot[index], f"Training {scale}") for index, scale in enumerate(SCALES)])
