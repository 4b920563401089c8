"""The graph of our own VAD: two log spectra per frame, a ReLU layer, an LSTM and a sigmoid output."""

from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np
from onnxscript import GraphBuilder

from edge_sdk.types import SAMPLE_RATE, Floats
from edge_sdk.vad import CONTEXT_SAMPLES, FRAME_SAMPLES
from export.graph import Value, add_constant, add_input, add_output, create_graph, serialize_graph

_WINDOW_SAMPLES: Final = 320
_FREQUENCIES_HZ: Final = np.concatenate([np.arange(100, 2500, 50), np.geomspace(2500, 6500, 24)])
"""Dense enough below 2.5 kHz to resolve the harmonics of speech, and sparse above."""
_POWER_FLOOR: Final = 1e-4

SPECTRA_WIDTH: Final = 2 * len(_FREQUENCIES_HZ)


def build_spectra_graph() -> bytes:
    """Return a graph from `rows` to `spectra`: the part of the VAD that has no trainable weights."""
    graph = create_graph("spectra")
    add_output(graph, "spectra", _add_spectra(graph), ["rows", SPECTRA_WIDTH])
    return serialize_graph(graph)


def build_vad_graph(weights: Mapping[str, Floats]) -> bytes:
    """Return a graph from `rows` and the LSTM state `h`, `c` to speech `probabilities`, `next_h` and `next_c`.

    `weights` holds the torch layers `input`, `lstm` and `output`. torch's exporter would fix the number of frames.
    """

    def reorder_gates(*names: str) -> Floats:
        """Convert torch's gate order (input, forget, cell, output) to ONNX's (input, output, forget, cell)."""
        parts = [np.split(weights[f"lstm.{name}_l0"], 4)[gate] for name in names for gate in (0, 3, 1, 2)]
        return np.concatenate(parts)[None]

    graph = create_graph("vad")
    input_weights = add_constant(graph, weights["input.weight"].T, np.float16)
    hidden = graph.op.Gemm(_add_spectra(graph), input_weights, add_constant(graph, weights["input.bias"]))
    lstm_weights = reorder_gates("weight_ih"), reorder_gates("weight_hh"), reorder_gates("bias_ih", "bias_hh")
    add_lstm_classifier(graph, graph.op.Relu(hidden), lstm_weights, weights["output.weight"].T, weights["output.bias"])
    return serialize_graph(graph)


def add_lstm_classifier(
    graph: GraphBuilder,
    frames: Value,
    lstm_weights: Sequence[Floats],
    output_weights: Floats,
    output_bias: Floats,
    *,
    relu: bool = False,
) -> None:
    """Add the state inputs and all outputs of a VAD: an LSTM over `frames`, an optional ReLU and a sigmoid layer."""
    op, width = graph.op, len(output_weights)
    state = [add_input(graph, name, (1, 1, width)) for name in ("h", "c")]
    gates = [add_constant(graph, array, np.float16) for array in lstm_weights]
    hidden, next_h, next_c = op.LSTM(op.Unsqueeze(frames, [1]), *gates, None, *state, hidden_size=width, _outputs=3)
    hidden = op.Reshape(hidden, [-1, width])
    output_layer = add_constant(graph, output_weights), add_constant(graph, output_bias)
    logits = op.Gemm(op.Relu(hidden) if relu else hidden, *output_layer)
    add_output(graph, "probabilities", op.Reshape(op.Sigmoid(logits), [-1]), ["rows"])
    add_output(graph, "next_h", next_h, (1, 1, width))
    add_output(graph, "next_c", next_c, (1, 1, width))


def _add_spectra(graph: GraphBuilder) -> Value:
    """Add the input `rows`, and return the log power spectra of one window at each end of every frame."""
    op = graph.op
    frames = add_input(graph, "rows", ["rows", CONTEXT_SAMPLES + FRAME_SAMPLES])
    first = op.Slice(frames, [0], [_WINDOW_SAMPLES], [1])
    last = op.Slice(frames, [-_WINDOW_SAMPLES], [CONTEXT_SAMPLES + FRAME_SAMPLES], [1])
    windows = op.Reshape(op.Concat(first, last, axis=1), [-1, _WINDOW_SAMPLES])
    angles = 2 * np.pi / SAMPLE_RATE * np.arange(_WINDOW_SAMPLES)[:, None] * _FREQUENCIES_HZ
    real, imaginary = (
        op.MatMul(windows, add_constant(graph, np.hanning(_WINDOW_SAMPLES)[:, None] * basis, np.float16))
        for basis in (np.cos(angles), np.sin(angles))
    )
    power = op.Add(op.Add(op.Mul(real, real), op.Mul(imaginary, imaginary)), _POWER_FLOOR)
    return op.Reshape(op.Add(op.Mul(op.Log(power), 0.25), 1.0), [-1, SPECTRA_WIDTH])
