"""The encoders that consist of Whisper's layers. Each is one graph from a segment's samples to its features."""

from itertools import islice
from pathlib import Path
from typing import Final

from onnxscript import OpBuilder

from export.graph import Value, add_output, create_graph, serialize_graph
from export.mel import add_log_mel
from export.whisper import iter_activations, load_encoder_weights

_STD_FLOOR: Final = 1e-3
_MIDDLE_LAYERS: Final = (4, 6)
"""Whisper-small's middle layers generalize to new corpora best, and its top layers worst."""


def build_large_graph(weights_path: Path) -> bytes:
    """Return the graph of `large`, whose features are the mean and log standard deviation of `_MIDDLE_LAYERS`."""
    graph = create_graph("encoder")
    op, weights = graph.op, load_encoder_weights(weights_path)
    activations = iter_activations(graph, add_log_mel(graph), weights, stride=2, float_start=False)
    outputs = list(islice(activations, 1, 2 * max(_MIDDLE_LAYERS), 2))
    frames = op.Concat(*(outputs[layer - 1] for layer in _MIDDLE_LAYERS), axis=1)
    features = op.Concat(op.ReduceMean(frames, [0]), _add_log_std(op, frames), axis=1)
    add_output(graph, "features", features, [1, "features"])
    return serialize_graph(graph)


def build_format_1_graph(weights_path: Path, *, stride: int) -> bytes:
    """Return format 1's encoder: the log standard deviations of the first two layers' feed-forward activations."""
    graph = create_graph("encoder")
    mel = add_log_mel(graph, remove_dc_offset=False)
    activations = iter_activations(graph, mel, load_encoder_weights(weights_path), stride=stride, float_start=True)
    features = graph.op.Concat(*(_add_log_std(graph.op, layer) for layer in islice(activations, 0, 3, 2)), axis=1)
    add_output(graph, "features", features, [1, "features"])
    return serialize_graph(graph)


def _add_log_std(op: OpBuilder, steps: Value) -> Value:
    deviations = op.Sub(steps, op.ReduceMean(steps, [0]))
    return op.Log(op.Add(op.Sqrt(op.ReduceMean(op.Mul(deviations, deviations), [0])), _STD_FLOOR))
