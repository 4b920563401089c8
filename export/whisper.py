"""The first layers of Whisper's encoder as matrix products, mostly in int8, without padding the input to 30 s."""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Final

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder
from safetensors import safe_open

from edge_sdk.types import Floats
from export.graph import Value, add_constant, add_initializer

type Weights = Mapping[str, Floats]

_PREFIX: Final = "model.encoder."
_HEAD_WIDTH: Final = 64
_WHISPER_STRIDE: Final = 2
_MAX_QUANTIZED_WEIGHT: Final = 63  # 7 bits: with 8, x86 without VNNI saturates and differs from Arm


def load_encoder_weights(path: Path) -> Weights:
    """Return the encoder's weights from the Whisper checkpoint at `path`."""
    with safe_open(path, "np") as file:
        names = [name for name in file.keys() if name.startswith(_PREFIX)]  # noqa: SIM118
        return {name.removeprefix(_PREFIX): file.get_tensor(name).astype(np.float32) for name in names}


def iter_activations(
    graph: GraphBuilder, mel: Value, weights: Weights, *, stride: int, float_start: bool
) -> Iterator[Value]:
    """Yield each layer's feed-forward activations and then its output, both of shape (steps, width).

    Nodes are added lazily, up to the last value consumed. With `float_start`, the second convolution and the first
    attention projection are not quantized, because a shallow network would amplify their rounding errors.
    """
    layers, op = _Layers(graph, weights), graph.op
    mel = layers.smooth(mel) if stride > _WHISPER_STRIDE else mel
    hidden = layers.convolve(mel, "conv1", stride=1, quantize=False)
    hidden = layers.convolve(hidden, "conv2", stride=stride, quantize=not float_start)
    hidden = op.Add(hidden, layers.encode_positions(hidden, spacing=stride / _WHISPER_STRIDE))
    for index in count():
        name = f"layers.{index}"
        context = layers.attend(layers.normalize(hidden), name, quantize=not float_start or index > 0)
        hidden = op.Add(hidden, layers.apply_linear(context, f"{name}.self_attn.out_proj"))
        expanded = layers.apply_linear(layers.normalize(hidden), f"{name}.fc1", norm=f"{name}.final_layer_norm")
        activations = layers.apply_gelu(expanded)
        yield activations
        hidden = op.Add(hidden, layers.apply_linear(activations, f"{name}.fc2"))
        yield hidden


class _Layers:
    def __init__(self, graph: GraphBuilder, weights: Weights) -> None:
        self._graph, self._op, self._weights = graph, graph.op, weights
        self._width = len(weights["conv2.bias"])

    def smooth(self, frames: Value) -> Value:
        """Return the moving average over three frames, which reduces aliasing under a larger stride."""
        return self._op.Div(self._op.Sum(*self._slice_taps(frames, stride=1, padding="edge")), 3.0)

    def convolve(self, steps: Value, name: str, *, stride: int, quantize: bool) -> Value:
        """Return a convolution of width 3, computed as one matrix product, followed by GELU."""
        windows = self._op.Concat(*self._slice_taps(steps, stride=stride, padding="constant"), axis=1)
        matrix = self._weights[f"{name}.weight"].transpose(2, 1, 0).reshape(-1, self._width)
        return self.apply_gelu(self._apply_affine(windows, matrix, self._weights[f"{name}.bias"], quantize=quantize))

    def encode_positions(self, steps: Value, *, spacing: float) -> Value:
        """Return Whisper's sinusoidal position embeddings. They are computed in the graph, so any length works."""
        op = self._op
        rates = add_constant(self._graph, spacing * np.geomspace(1, 1e-4, self._width // 2))
        length = op.Cast(op.Squeeze(op.Shape(steps, end=1)), to=ir.DataType.FLOAT)
        angles = op.Mul(op.Unsqueeze(op.Range(0.0, length, 1.0), [1]), rates)
        return op.Concat(op.Sin(angles), op.Cos(angles), axis=1)

    def normalize(self, steps: Value) -> Value:
        """Return layer normalization without its gain and bias, which `_fold_norm` moves into the next product."""
        return self._op.LayerNormalization(steps, add_constant(self._graph, np.ones(self._width)), epsilon=1e-5)

    def attend(self, normalized: Value, layer: str, *, quantize: bool) -> Value:
        op = self._op
        parts = [self._fold_norm(f"{layer}.self_attn.{part}_proj", f"{layer}.self_attn_layer_norm") for part in "qkv"]
        gains = np.repeat(np.array([_HEAD_WIDTH**-0.5, 1, 1], np.float32), self._width)
        matrix, bias = (np.concatenate(arrays, axis=-1) * gains for arrays in zip(*parts, strict=True))
        heads = op.Reshape(self._apply_affine(normalized, matrix, bias, quantize=quantize), [0, -1, _HEAD_WIDTH])
        query, key, value = op.Split(op.Transpose(heads, perm=[1, 0, 2]), num_outputs=3, _outputs=3)
        attention = op.Softmax(op.MatMul(query, op.Transpose(key, perm=[0, 2, 1])))
        return op.Reshape(op.Transpose(op.MatMul(attention, value), perm=[1, 0, 2]), [-1, self._width])

    def apply_linear(self, steps: Value, name: str, *, norm: str | None = None) -> Value:
        return self._apply_affine(steps, *self._fold_norm(name, norm), quantize=True)

    def apply_gelu(self, steps: Value) -> Value:
        op = self._op  # onnxruntime fuses exactly this order of operators
        return op.Mul(op.Mul(steps, op.Add(op.Erf(op.Div(steps, 2**0.5)), 1.0)), 0.5)

    def _slice_taps(self, steps: Value, *, stride: int, padding: str) -> list[Value]:
        """Return the previous, current and next step, at every `stride`-th position."""
        padded = self._op.Pad(steps, [1, 0, 1, 0], mode=padding)
        return [self._op.Slice(padded, [tap], [end], [0], [stride]) for tap, end in enumerate((-2, -1, 2**31))]

    def _fold_norm(self, name: str, norm: str | None) -> tuple[Floats, Floats]:
        """Return the matrix and bias of linear layer `name`, including the gain and bias of the preceding `norm`."""
        matrix = self._weights[f"{name}.weight"].T
        bias = self._weights.get(f"{name}.bias", np.zeros(matrix.shape[1], np.float32))
        if norm is None:
            return matrix, bias
        # Summed in float64 without BLAS, so that every machine builds the same file.
        shift = (self._weights[f"{norm}.bias"][:, None] * matrix).sum(axis=0, dtype=np.float64).astype(np.float32)
        return self._weights[f"{norm}.weight"][:, None] * matrix, bias + shift

    def _apply_affine(self, steps: Value, matrix: Floats, bias: Floats, *, quantize: bool) -> Value:
        graph, op = self._graph, self._op
        if not quantize:
            return op.Add(op.MatMul(steps, add_constant(graph, matrix, np.float16)), add_constant(graph, bias))
        weight_scales = np.abs(matrix).max(axis=0) / np.float32(_MAX_QUANTIZED_WEIGHT)
        weights = add_initializer(graph, np.rint(matrix / weight_scales).astype(np.int8))
        inputs, input_scale, input_zero = op.DynamicQuantizeLinear(steps, _outputs=3)
        sums = op.MatMulInteger(inputs, weights, input_zero, add_initializer(graph, np.zeros(len(bias), np.int8)))
        scales = op.Mul(input_scale, add_constant(graph, weight_scales))
        return op.Add(op.Mul(op.Cast(sums, to=ir.DataType.FLOAT), scales), add_constant(graph, bias))
