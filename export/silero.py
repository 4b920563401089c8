"""Rebuilds Silero VAD from its weights, with matrix products that are batched over all frames of a call.

A frame is 64 samples of context and 512 new ones. Silero computes four spectra per frame, applies four convolutions
over time and feeds an LSTM. On four time steps, the Conv operator's cost is mostly overhead and padding.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Final

import numpy as np
import onnx
from onnx import numpy_helper
from onnxscript import GraphBuilder

from edge_sdk.errors import ModelError
from edge_sdk.types import Floats
from edge_sdk.vad import CONTEXT_SAMPLES, FRAME_SAMPLES
from export.graph import Value, add_constant, add_input, create_graph, serialize_graph
from export.vad import add_lstm_classifier

_HOP_SAMPLES: Final = 128  # half of the STFT window
_STEP_COUNT: Final = 4
_STRIDES: Final = (1, 2, 2, 1)


def get_silero_weights_path() -> Path:
    """Return the data file of the silero-vad package. Importing that package would limit torch to one thread."""
    spec = find_spec("silero_vad")
    if spec is None or spec.origin is None:
        raise ModelError("the weights of Silero VAD are missing: pip install 'voicekin[cloud]'")
    return Path(spec.origin).parent / "data" / "silero_vad_16k_sequence.onnx"


def build_silero_graph(weights_path: Path) -> bytes:
    """Return a graph with the inputs and outputs of `build_vad_graph`."""
    silero = onnx.load(weights_path, load_external_data=False).graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in silero.initializer}
    graph = create_graph("vad")
    frames = add_input(graph, "rows", ["rows", CONTEXT_SAMPLES + FRAME_SAMPLES])

    steps, bins = _add_spectra(graph, frames, window=weights["stft.forward_basis_buffer"][0, 0])
    weights["encoder.0.weight"] = weights["encoder.0.weight"][:, bins]
    for layer, stride in enumerate(_STRIDES):
        kernel, bias = weights[f"encoder.{layer}.weight"], weights[f"encoder.{layer}.bias"]
        steps = _add_convolution(graph, steps, kernel, bias, stride=stride)

    lstm = next(node for node in silero.node if node.op_type == "LSTM")
    lstm_weights = [weights[name] for name in lstm.input[1:4]]
    add_lstm_classifier(graph, steps[0], lstm_weights, weights["output.weight"][0], weights["output.bias"], relu=True)
    return serialize_graph(graph)


def _add_spectra(graph: GraphBuilder, frames: Value, *, window: Floats) -> tuple[list[Value], list[int]]:
    """Return the magnitude spectrum at each of the four steps, and the order of its bins.

    One radix-2 step halves the arithmetic: even bins depend on the sum of a window's halves, and odd bins on their
    difference.
    """
    op = graph.op
    reflection = op.Slice(frames, [-2], [-2 - CONTEXT_SAMPLES], [1], [-1])
    hops = op.Reshape(op.Concat(frames, reflection, axis=1), [-1, _STEP_COUNT + 1, _HOP_SAMPLES])
    hops = op.Transpose(hops, perm=[1, 0, 2])
    first_half = op.Mul(op.Slice(hops, [0], [_STEP_COUNT]), add_constant(graph, window[:_HOP_SAMPLES]))
    second_half = op.Mul(op.Slice(hops, [1], [_STEP_COUNT + 1]), add_constant(graph, window[_HOP_SAMPLES:]))

    even_bins, odd_bins = list(range(0, _HOP_SAMPLES + 1, 2)), list(range(1, _HOP_SAMPLES, 2))
    angles = np.pi / _HOP_SAMPLES * np.arange(_HOP_SAMPLES)[:, None]
    powers = []
    for folded, bins in ((op.Add(first_half, second_half), even_bins), (op.Sub(first_half, second_half), odd_bins)):
        real, imaginary = (op.MatMul(folded, add_constant(graph, basis(angles * bins))) for basis in (np.cos, np.sin))
        powers.append(op.Add(op.Mul(real, real), op.Mul(imaginary, imaginary)))
    spectra = op.Reshape(op.Sqrt(op.Concat(*powers, axis=2)), [-1, _HOP_SAMPLES + 1])
    return op.Split(spectra, axis=0, num_outputs=_STEP_COUNT, _outputs=_STEP_COUNT), even_bins + odd_bins


def _add_convolution(
    graph: GraphBuilder, steps: list[Value], kernel: Floats, bias: Floats, *, stride: int
) -> list[Value]:
    """Return the outputs of a convolution of width 3 and its ReLU. Taps that fall on padding are omitted."""
    taps: dict[int, Value] = {}
    outputs = []
    for center in range(0, len(steps), stride):
        total = add_constant(graph, bias)
        for step in range(max(center - 1, 0), min(center + 2, len(steps))):
            tap = step - center + 1
            if tap not in taps:
                taps[tap] = add_constant(graph, kernel[:, :, tap].T, np.float16)
            total = graph.op.Gemm(steps[step], taps[tap], total)
        outputs.append(graph.op.Relu(total))
    return outputs
