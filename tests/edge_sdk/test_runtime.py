"""How graphs are loaded into onnxruntime."""

import numpy as np
import onnx
import pytest

from edge_sdk import DEFAULT_MODEL, ModelError, Recognizer
from edge_sdk.runtime import Session
from export.graph import add_constant, add_input, add_output, create_graph, serialize_graph


def build_doubling_graph(name):
    graph = create_graph(name)
    doubled = graph.op.Mul(add_input(graph, "values", [512]), add_constant(graph, np.full(512, 2)))
    add_output(graph, name, doubled, [512])
    return serialize_graph(graph)


def test_a_name_that_contains_location_is_not_mistaken_for_external_data():
    session = Session(build_doubling_graph("allocation"))
    assert (session(values=np.ones(512, np.float32))[0] == 2).all()


def test_a_graph_with_external_data_is_rejected_even_if_the_file_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load_from_string(build_doubling_graph("doubled"))
    onnx.save(model, "graph.onnx", save_as_external_data=True, location="weights.bin")
    assert (tmp_path / "weights.bin").stat().st_size == 2048
    with pytest.raises(ModelError, match="external files"):
        Session((tmp_path / "graph.onnx").read_bytes())


def test_dynamic_quantization_is_not_fused(tmp_path, monkeypatch):
    import onnxruntime  # after edge_sdk, which disables its telemetry

    options_class = onnxruntime.SessionOptions

    def create_saving_options():
        options = options_class()
        options.optimized_model_filepath = str(tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx")
        return options

    def get_operators():
        return {node.op_type for path in tmp_path.iterdir() for node in onnx.load(path).graph.node}

    monkeypatch.setattr(onnxruntime, "SessionOptions", create_saving_options)
    Recognizer()
    assert "DynamicQuantizeLinear" in get_operators()
    assert "DynamicQuantizeMatMul" not in get_operators()

    onnxruntime.InferenceSession(next(DEFAULT_MODEL.glob("encoder-*")), create_saving_options())
    assert "DynamicQuantizeMatMul" in get_operators(), "onnxruntime fuses it by default"
