"""Exports our encoder's torch network as one graph from raw samples, with int8 matrix products."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from export.graph import IR_VERSION, OPSET
from export.mel import MEL_BANDS, build_log_mel_graph


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """The exporter and the quantizer warn about torchvision and other features that our network does not use."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logging.disable(logging.NOTSET)


@_suppress_warnings()
def build_network_graph(network: torch.nn.Module) -> bytes:
    """Return a graph from `samples` to the four outputs that `network` computes from a log-mel spectrogram."""
    program = torch.onnx.export(
        network.eval(),
        (torch.zeros(203, MEL_BANDS),),
        input_names=["mel"],
        output_names=["features", "speech", "voice", "voice_frames"],
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    del model.graph.value_info[:]
    with tempfile.TemporaryDirectory() as directory:
        # Weights have seven bits: with eight, x86 without VNNI saturates and differs from Arm.
        options = {"weight_type": QuantType.QInt8, "per_channel": True, "reduce_range": True}
        quantize_dynamic(model, path := Path(directory, "network.onnx"), op_types_to_quantize=["MatMul"], **options)
        model = onnx.load(path)
    log_mel = onnx.load_from_string(build_log_mel_graph())
    graph = onnx.compose.merge_graphs(log_mel.graph, model.graph, [("mel", "mel")], name="encoder")
    # The exporter's annotations contain source paths of the exporting machine.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        node.ClearField("name")
    del graph.value_info[:]
    merged = onnx.helper.make_model(
        graph, ir_version=IR_VERSION, opset_imports=log_mel.opset_import, producer_name="voicekin"
    )
    return bytes(merged.SerializeToString())
