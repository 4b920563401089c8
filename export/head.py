"""The head graph, from projected features to scores."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import onnx
import onnx_ir as ir

from edge_sdk.types import SCALES, Floats
from export.graph import add_constant, add_input, add_output, create_graph, serialize_graph

_USER_INITIALIZERS: Final = ("first_bias", "last_weights", "last_bias", "expected_scores")


class HeadTemplate:
    """An MLP with ReLU activations, in one tower for all scales or one tower per scale.

    The weights that all users share are serialized once, and `fill` appends each user's. A layer is its weights, of
    shape (towers, inputs, outputs), and its bias, of shape (towers, 1, outputs).
    """

    def __init__(self, layers: Sequence[tuple[Floats, Floats]], *, input_name: str, bundle_id: str) -> None:
        graph = create_graph("head")
        op = graph.op
        first_bias, last_weights, last_bias, probe_scores = (
            op.Cast(ir.val(name, ir.DataType.FLOAT16), to=ir.DataType.FLOAT) for name in _USER_INITIALIZERS
        )
        hidden = add_input(graph, input_name, ["segments", layers[0][0].shape[1]])
        for index, (weights, bias) in enumerate(layers[:-1]):
            product = op.MatMul(hidden, add_constant(graph, weights, np.float16))
            hidden = op.Relu(op.Add(product, add_constant(graph, bias, np.float16) if index else first_bias))
        towers = op.Add(op.MatMul(hidden, last_weights), last_bias)
        scores = op.Reshape(op.Transpose(towers, perm=[1, 0, 2]), [-1, len(SCALES)])
        add_output(graph, "scores", op.Clip(scores, -1.0, 1.0), ["segments", len(SCALES)])
        add_output(graph, "bundle_id", add_constant(graph, np.array(list(map(ord, bundle_id)))), [len(bundle_id)])
        add_output(graph, "probe_scores", probe_scores, [len(SCALES)])
        self._shared = serialize_graph(graph)

    def fill(self, first_bias: Floats, last_weights: Floats, last_bias: Floats, *, probe_scores: Floats) -> bytes:
        """Return one user's ONNX file. Protobuf parses two concatenated messages as their merger."""
        user_model = onnx.ModelProto()
        for name, array in zip(_USER_INITIALIZERS, (first_bias, last_weights, last_bias, probe_scores), strict=True):
            user_model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float16), name))
        return self._shared + bytes(user_model.SerializeToString())
