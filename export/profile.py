"""The profile graph, from an enrolment's projected features and durations to the bytes that a device uploads.

It has no weights, so one file serves every model. `python -m export.profile` rewrites the copy that the SDKs run.
"""

from pathlib import Path
from typing import Final

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder, OpBuilder

import edge_sdk.model
from edge_sdk.model.profile import MIN_VARIANCE, PROFILE_FILE
from export.graph import Value, add_constant, add_input, add_output, create_graph, serialize_graph

RELEVANCE_FACTOR: Final = 4.0

STEP_FACTOR: Final = 3.0
_MIN_STEP: Final = 1e-4
_MIN_WEIGHT: Final = 1e-4
_MAX_VARIANCE: Final = 6e4
_SIGMA_POINT_SIGNS: Final = np.array([[(-1) ** (n & (2 * j + 1)).bit_count() for j in range(16)] for n in range(32)])
"""16 balanced, orthogonal columns of the Hadamard matrix of order 32, with one row per sigma point."""


def build_profile_graph() -> bytes:
    """Return a graph from `coordinates`, `seconds` and the UBM's `weights`, `means` and `variances` to `profile`.

    The duration-weighted mean and standard deviation are quantized, so that the difference between two profiles does
    not reveal a single segment. The GMM is computed from the quantized values alone.
    """
    graph = create_graph("profile")
    op = graph.op
    coordinates = add_input(graph, "coordinates", ["segments", "dimensions"])
    seconds = add_input(graph, "seconds", ["segments"])
    fractions = op.Unsqueeze(op.Div(seconds, op.ReduceSum(seconds)), [1])
    segment_count = op.Cast(op.Shape(seconds), to=ir.DataType.FLOAT)

    # The step is a multiple of the longest segment's typical effect on the mean. It is rounded to a power of two,
    # because quantized values reveal their step, and an exact step would reveal the exact standard deviation.
    _, unweighted_std = _add_moments(op, coordinates, op.Reciprocal(segment_count))
    step = op.Max(op.Mul(op.Mul(unweighted_std, op.ReduceMax(fractions, keepdims=0)), STEP_FACTOR), _MIN_STEP)
    step = op.Pow(2.0, op.Round(_add_log2(op, step)))
    mean, std = (
        op.Mul(op.Add(op.Floor(op.Div(moment, step)), 0.5), step) for moment in _add_moments(op, coordinates, fractions)
    )

    parts = mean, std, *_add_map_adaptation(graph, mean, std, segment_count)
    values = op.Concat(*(op.Reshape(part, [-1]) for part in parts), axis=0)
    add_output(graph, "profile", _add_float16_encoding(op, values), ["bytes"])
    return serialize_graph(graph)


def _add_moments(op: OpBuilder, rows: Value, fractions: Value) -> tuple[Value, Value]:
    """Return the mean and standard deviation of `rows`, under weights `fractions` that sum to 1."""
    mean = _add_row_sum(op, rows, fractions)
    deviations = op.Sub(rows, mean)
    return mean, op.Sqrt(_add_row_sum(op, op.Mul(deviations, deviations), fractions))


def _add_map_adaptation(graph: GraphBuilder, mean: Value, std: Value, segment_count: Value) -> tuple[Value, ...]:
    """Add the UBM's inputs, and return its weights, means and variances after one MAP step (Reynolds et al., 2000).

    The step runs on sigma points with the given `mean` and `std`. On the segments themselves, a component that is
    responsible for only one of them would reveal it.
    """
    op = graph.op
    weights = op.Unsqueeze(add_input(graph, "weights", ["components"]), [1])
    means, variances = (add_input(graph, name, ["components", "gmm_dimensions"]) for name in ("means", "variances"))
    point_count, column_count = _SIGMA_POINT_SIGNS.shape
    indices = op.Range(0, op.Squeeze(op.Shape(means, start=1)), 1)
    signs = op.Gather(add_constant(graph, _SIGMA_POINT_SIGNS, np.int8), op.Mod(indices, column_count), axis=1)
    sigma_points = op.Add(op.Gather(mean, indices), op.Mul(op.Gather(std, indices), signs))

    deviations = op.Sub(op.Unsqueeze(sigma_points, [1]), means)  # (points, components, dimensions)
    squares = op.Mul(deviations, deviations)
    energies = op.ReduceSum(op.Add(op.Div(squares, variances), op.Log(variances)), [2])
    posteriors = op.Softmax(op.Sub(op.Log(weights), op.Mul(energies, 0.5)), axis=1)
    responsibilities = op.Mul(posteriors, op.Div(segment_count, float(point_count)))

    counts = op.ReduceSum(responsibilities, [0], keepdims=0)
    smoothed_counts = op.Add(counts, RELEVANCE_FACTOR)
    shifts = op.Div(_add_row_sum(op, deviations, responsibilities), smoothed_counts)
    second_moments = op.Add(_add_row_sum(op, squares, responsibilities), op.Mul(variances, RELEVANCE_FACTOR))
    new_variances = op.Sub(op.Div(second_moments, smoothed_counts), op.Mul(shifts, shifts))
    new_weights = op.Div(op.Add(counts, op.Mul(weights, RELEVANCE_FACTOR)), op.Add(segment_count, RELEVANCE_FACTOR))
    return op.Max(new_weights, _MIN_WEIGHT), op.Add(means, shifts), op.Clip(new_variances, MIN_VARIANCE, _MAX_VARIANCE)


def _add_float16_encoding(op: OpBuilder, values: Value) -> Value:
    """Return `values` as little-endian float16 bytes. Opset 18 has no bit cast, and some bindings have no float16.

    A magnitude that overflows is encoded as infinity, and so is NaN, so that a server rejects the profile.
    """
    magnitudes = op.Where(op.Less(op.Abs(values), 2.0**16), op.Abs(values), 2.0**16)
    exponents = op.Max(op.Floor(_add_log2(op, op.Max(magnitudes, 2.0**-14))), -14.0)
    significands = op.Round(op.Mul(magnitudes, op.Pow(2.0, op.Sub(10.0, exponents))))  # includes the implicit bit
    sign_bits = op.Mul(op.Cast(op.Less(values, 0.0), to=ir.DataType.FLOAT), 2.0**15)
    bits = op.Unsqueeze(op.Sum(sign_bits, op.Mul(op.Add(exponents, 14.0), 2.0**10), significands), [1])
    byte_pairs = op.Concat(op.Mod(bits, 256.0, fmod=1), op.Floor(op.Div(bits, 256.0)), axis=1)
    return op.Cast(op.Reshape(byte_pairs, [-1]), to=ir.DataType.UINT8)


def _add_row_sum(op: OpBuilder, values: Value, weights: Value) -> Value:
    return op.ReduceSum(op.Mul(values, weights), [0], keepdims=0)


def _add_log2(op: OpBuilder, values: Value) -> Value:
    return op.Div(op.Log(values), float(np.log(2)))


if __name__ == "__main__":
    Path(edge_sdk.model.__file__).with_name(PROFILE_FILE).write_bytes(build_profile_graph())
