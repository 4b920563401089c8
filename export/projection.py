"""The feature projection graph."""

from typing import Final

from edge_sdk.types import Floats
from export.graph import add_constant, add_input, add_int8_matmul, add_output, create_graph, serialize_graph

CLIP_STD: Final = 3.0
"""Standardized features are clipped at this many standard deviations."""


def build_projection_graph(mean: Floats, std: Floats, axes: Floats) -> bytes:
    """Return a graph from `features` to `coordinates` and `standardised`. `axes` has shape (features, dimensions)."""
    graph = create_graph("projection")
    op = graph.op
    feature_count, dimensions = axes.shape
    centered = op.Sub(add_input(graph, "features", ["segments", feature_count]), add_constant(graph, mean))
    standardized = op.Clip(op.Div(centered, add_constant(graph, std)), -CLIP_STD, CLIP_STD)
    add_output(graph, "coordinates", add_int8_matmul(graph, standardized, axes), ["segments", dimensions])
    add_output(graph, "standardised", standardized, ["segments", feature_count])
    return serialize_graph(graph)
