"""A trained head, as plain tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cloud_trainer.bundle.emotion_classifier import EmotionClassifierWeights
from cloud_trainer.bundle.speaker_normalization import Normalizer, parse_normalizer, serialize_normalizer
from cloud_trainer.corpora.emotions import EMOTION_LABELS
from edge_sdk.model import Profile
from edge_sdk.model.head import make_probe_input
from export.head import HeadTemplate

type InputName = Literal["coordinates", "standardised"]

_CENTERING_ITERATIONS: Final = 5
"""Scores are clipped, so one subtraction does not bring their mean to 0."""


class Layer(NamedTuple):
    """One linear layer, with one tower for all scales or one for each. It may have a leading dimension of users."""

    weights: Tensor
    """Shape (towers, inputs, outputs)."""
    bias: Tensor
    """Shape (towers, 1, outputs)."""

    def __call__(self, hidden: Tensor) -> Tensor:
        """Map (towers, rows, inputs) to (towers, rows, outputs)."""
        return hidden @ self.weights + self.bias


def join_towers(outputs: Tensor) -> Tensor:
    """Concatenate the towers' outputs: from (..., towers, rows, outputs) to (..., rows, scales)."""
    return outputs.transpose(-3, -2).flatten(-2)


@dataclass(frozen=True, eq=False)
class Network:
    """A ReLU MLP with a linear output layer. Personalization changes only its first bias and its last layer."""

    input_name: InputName
    layers: tuple[Layer, ...]
    normalizer: Normalizer | None = None
    emotion_classifier: EmotionClassifierWeights | None = None

    def compute_first_bias(self, profiles: Sequence[Profile]) -> Tensor:
        """Return the first bias with each profile's speaker normalization folded in: (users, towers, 1, units)."""
        statistics = torch.from_numpy(np.array([(profile.mean, profile.std) for profile in profiles]))
        return self.fold_normalization(statistics.to(self.layers[0].bias.device))

    def fold_normalization(self, statistics: Tensor) -> Tensor:
        """Return `compute_first_bias` for the profiles' means and standard deviations: (users, 2, dimensions)."""
        weights, bias = self.layers[0]
        if self.normalizer is None:
            return bias.expand(len(statistics), *bias.shape)
        return bias - (self.normalizer(*statistics.unbind(1)) @ weights).transpose(0, 1)[:, :, None]

    def compute_hidden(self, inputs: Tensor, first_bias: Tensor | None = None) -> Tensor:
        """Map `inputs` of shape (..., rows, inputs) to the last layer's input: (..., towers, rows, units)."""
        first = self.layers[0] if first_bias is None else self.layers[0]._replace(bias=first_bias)
        hidden = inputs.unsqueeze(-3)
        for layer in (first, *self.layers[1:-1]):
            hidden = layer(hidden).relu()
        return hidden

    def predict_scores(self, inputs: Tensor, first_bias: Tensor | None = None, last: Layer | None = None) -> Tensor:
        """Return the ONNX head's scores, in shape (..., rows, scales)."""
        return join_towers((last or self.layers[-1])(self.compute_hidden(inputs, first_bias))).clamp(-1, 1)

    def center_outputs(self, inputs: Tensor) -> Self:
        """Return a copy whose output bias makes the mean score of `inputs` 0."""
        *hidden, last = self.layers
        outputs, bias = last(self.compute_hidden(inputs)) - last.bias, last.bias
        for _ in range(_CENTERING_ITERATIONS):
            bias = bias - (outputs + bias).clamp(-1, 1).mean(1, keepdim=True)
        return replace(self, layers=(*hidden, Layer(last.weights, bias)))

    def scale_outputs(self, factors: Tensor) -> Self:
        """Return a copy whose scores are multiplied by `factors`, which has one value for each scale."""
        *hidden, last = self.layers
        return replace(self, layers=(*hidden, Layer(*(part * factors.view_as(last.bias) for part in last))))

    def build_template(self, bundle_id: str) -> HeadTemplate:
        layers = [(weights.cpu().numpy(), bias.cpu().numpy()) for weights, bias in self.layers]
        return HeadTemplate(layers, input_name=self.input_name, bundle_id=bundle_id)

    def export_head(self, template: HeadTemplate, first_bias: Tensor | None = None, last: Layer | None = None) -> bytes:
        """Return the ONNX file of this network, with a user's `first_bias` and `last` layer if given."""
        first_bias, last = self.layers[0].bias if first_bias is None else first_bias, last or self.layers[-1]
        probe = torch.from_numpy(make_probe_input(self.layers[0].weights.shape[1]))
        probe_scores = self.predict_scores(probe, first_bias, last)[0]
        return template.fill(first_bias.numpy(), *(part.numpy() for part in last), probe_scores=probe_scores.numpy())

    def to(self, device: str | torch.device) -> Self:
        layers = tuple(Layer(*(part.to(device) for part in layer)) for layer in self.layers)
        normalizer = self.normalizer and type(self.normalizer)(*(part.to(device) for part in self.normalizer))
        return replace(self, layers=layers, normalizer=normalizer)

    def to_bytes(self) -> bytes:
        tensors = serialize_normalizer(self.normalizer) if self.normalizer else {}
        for index, layer in enumerate(self.layers):
            tensors |= {f"{self.input_name}.{index}.{name}": part for name, part in layer._asdict().items()}
        if classifier := self.emotion_classifier:
            columns = torch.cat([classifier.weights, classifier.bias[None]]).T
            tensors |= {f"word.{label}": column for label, column in zip(classifier.labels, columns, strict=True)}
        return safetensors.torch.save({name: part.detach().cpu().half().contiguous() for name, part in tensors.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = {name: part.float() for name, part in safetensors.torch.load(data).items()}
        classifier = None
        if labels := tuple(label for label in EMOTION_LABELS if f"word.{label}" in tensors):
            columns = torch.stack([tensors[f"word.{label}"] for label in labels], 1)
            classifier = EmotionClassifierWeights(labels, columns[:-1], columns[-1])
        input_name: InputName = "coordinates" if "coordinates.0.bias" in tensors else "standardised"
        layer_count = sum(name.startswith(input_name) for name in tensors) // len(Layer._fields)
        layers = (Layer(*(tensors[f"{input_name}.{i}.{name}"] for name in Layer._fields)) for i in range(layer_count))
        return cls(input_name, tuple(layers), parse_normalizer(tensors), classifier)


def stack_towers(networks: Sequence[Network]) -> Network:
    """Return a network whose tower `i` computes scale `i` of `networks[i]`. All must share input and normalizer."""
    towers = (_extract_tower(network, scale) for scale, network in enumerate(networks))
    layers = (Layer(*map(torch.cat, zip(*level, strict=True))) for level in zip(*towers, strict=True))
    return replace(networks[0], layers=tuple(layers))


def _extract_tower(network: Network, scale: int) -> list[Layer]:
    tower, output = divmod(scale, network.layers[-1].bias.shape[-1])
    *hidden, last = (Layer(*(part[tower, None] for part in layer)) for layer in network.layers)
    return [*hidden, Layer(*(part[..., output, None] for part in last))]
