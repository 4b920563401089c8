"""The only module that imports onnxruntime. Sessions are configured for a device: one thread, without spinning."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final

import onnxruntime
from numpy.typing import NDArray

from edge_sdk.errors import ModelError
from edge_sdk.types import Floats

# A tensor refers to external data under the key "location". Protobuf prefixes that string with its length, whose varint
# ends in one of these bytes in every valid encoding. onnxruntime's own check is in its optimizer, and undocumented.
_EXTERNAL_FILE_KEYS: Final = (b"\x08location", b"\x00location")
# On Arm chips with SME, the fused operator quantizes each row separately, so scores would differ from other chips'.
_DISABLED_OPTIMIZERS: Final = ["DynamicQuantizeMatMulFusion"]

onnxruntime.disable_telemetry_events()  # Windows' own tracing ignores ORT_DISABLE_TELEMETRY


class Session:
    """A loaded ONNX graph. It is thread-safe."""

    def __init__(self, graph: bytes) -> None:
        if any(key in graph for key in _EXTERNAL_FILE_KEYS):
            raise ModelError("an ONNX model must be one file, and this one refers to external files")
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # a memory plan per input length costs 30 MB and saves no time
        options.log_severity_level = 4  # failures are raised as exceptions
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=_DISABLED_OPTIMIZERS
            )
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise ModelError(f"not a usable ONNX model: {' '.join(str(error).split())}") from error

    @property
    def metadata(self) -> dict[str, str]:
        """The graph's `metadata_props`."""
        return dict(self._session.get_modelmeta().custom_metadata_map)

    @cached_property
    def input_widths(self) -> dict[str, int]:
        """The last dimension of each input."""
        return {value.name: value.shape[-1] for value in self._session.get_inputs()}

    def __call__(self, **inputs: NDArray[Any]) -> list[Floats]:
        outputs: list[Floats] = self._session.run(None, inputs)
        return outputs

    def run(self, names: Sequence[str], **inputs: NDArray[Any]) -> dict[str, Floats]:
        """Return the outputs in `names`, keyed by name."""
        return dict(zip(names, self._session.run(names, inputs), strict=True))
