"""Conventions for onnxscript graphs that mobile runtimes can load: one file, IR 8, opset 18, the standard domain."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnxscript import GraphBuilder

IR_VERSION: Final = 8
OPSET: Final = 18

type Shape = Sequence[int | str]
type Value = Any
"""An `onnx_ir.Value`. onnxscript's operators are untyped, and also accept Python numbers and lists as constants."""


def create_graph(name: str) -> GraphBuilder:
    return GraphBuilder(ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name=name))


def add_input(graph: GraphBuilder, name: str, shape: Shape) -> Value:
    return graph.input(name, ir.DataType.FLOAT, shape)


def add_output(graph: GraphBuilder, name: str, value: Value, shape: Shape) -> None:
    output = graph.op.Identity(value)
    output.shape = ir.Shape(shape)
    graph.add_output(output, name)


def add_constant(graph: GraphBuilder, array: NDArray[Any], storage_dtype: type[np.number] = np.float32) -> Value:
    """Add a float32 constant that is stored as `storage_dtype`. The runtime casts it once, when it loads the graph."""
    stored = add_initializer(graph, array.astype(storage_dtype))
    return stored if storage_dtype is np.float32 else graph.op.Cast(stored, to=ir.DataType.FLOAT)


def add_initializer(graph: GraphBuilder, array: NDArray[Any]) -> Value:
    return graph.initializer(ir.tensor(array), f"weights_{len(graph.graph.initializers)}")


def add_int8_matmul(graph: GraphBuilder, rows: Value, matrix: NDArray[Any]) -> Value:
    """Multiply `rows` by `matrix` in float32. `matrix` is stored as int8, with one scale per column."""
    scales = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / 127
    product = graph.op.MatMul(rows, add_constant(graph, np.rint(matrix / scales), np.int8))
    return graph.op.Mul(product, add_constant(graph, scales))


def serialize_graph(graph: GraphBuilder) -> bytes:
    """Return the ONNX file, without the node names, annotations and inferred shapes that only add to its size."""
    model: onnx.ModelProto = ir.to_proto(ir.Model(graph.graph, ir_version=IR_VERSION, producer_name="voicekin"))
    model.graph.ClearField("value_info")
    for node in model.graph.node:
        node.ClearField("name")
        node.ClearField("metadata_props")
    return bytes(model.SerializeToString())
