"""The user-specific parameters of a personal head."""

import json
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from cloud_trainer.bundle import Bundle, Layer, Network
from edge_sdk.errors import ModelError


@dataclass(frozen=True, eq=False)
class PersonalWeights:
    """One user's first bias and last layer. The other layers are the bundle's."""

    first_bias: Tensor
    last: Layer
    neighbours: tuple[str, ...]
    """The nearest speakers in the bank, nearest first."""
    network: Network = field(repr=False)
    """Supplies the other layers: the bundle's base or personal network, unless `retrained`."""
    method: str
    """An id of the settings, and of the pool where there is one."""
    retrained: bool = False

    def predict_scores(self, inputs: Tensor) -> Tensor:
        """Return the ONNX head's scores for `inputs`, without its rounding to float16."""
        return self.network.predict_scores(inputs, self.first_bias, self.last)

    def to_bytes(self) -> bytes:
        """Return a line of JSON, then the tensors as float16. The first bias is omitted without a normalizer.

        Raises:
            ModelError: The head was retrained, so these weights are not enough to rebuild it.
        """
        if self.retrained:
            raise ModelError("a retrained head shares no layer with its bundle, so only its ONNX file can be stored")
        is_normalized = self.network.normalizer is not None
        header = json.dumps([is_normalized, self.method, self.neighbours]).encode()
        parts = (self.first_bias, *self.last) if is_normalized else self.last
        return header + b"\n" + b"".join(part.numpy().astype("<f2").tobytes() for part in parts)

    @classmethod
    def from_bytes(cls, data: bytes, bundle: Bundle) -> Self:
        """Parse the output of `to_bytes` for `bundle`, or raise `ModelError`."""
        header, _, values = data.partition(b"\n")
        try:
            is_normalized, method, neighbours = json.loads(header)
            network = bundle.personal if is_normalized else bundle.base
            first_bias, last = network.layers[0].bias, network.layers[-1]
            sizes = [first_bias.numel() if is_normalized else 0, last.weights.numel(), last.bias.numel()]
            stored_bias, weights, bias = torch.split(
                torch.frombuffer(bytearray(values), dtype=torch.half).float(), sizes
            )
            first_bias = stored_bias.view_as(first_bias) if is_normalized else first_bias
            last = Layer(weights.view_as(last.weights), bias.view_as(last.bias))
            return cls(first_bias, last, tuple(neighbours), network, method)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ModelError("the personal weights are corrupt, or were made for another bundle") from error
