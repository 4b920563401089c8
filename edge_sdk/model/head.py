"""The regression head from projected features to scores: the base head, or a personal one."""

import json
from typing import Final

import numpy as np

from edge_sdk.errors import ModelError
from edge_sdk.model.projection import ProjectedFeatures
from edge_sdk.runtime import Session
from edge_sdk.types import SCALES, Floats

HEAD_FILE: Final = "head.onnx"
MAX_HEAD_BYTES: Final = 64 * 2**20

_PROBE_TOLERANCE: Final = 0.01


def make_probe_input(width: int) -> Floats:
    """Return the fixed input, of shape (1, width), whose expected scores a head stores as its self-test."""
    return np.linspace(-1, 1, width, dtype=np.float32)[None]


class Head:
    """A validated head: it was built for `bundle_id`, and reproduces its expected scores on the probe input.

    Besides `scores`, the graph has two constant outputs: `bundle_id`, as character codes, and `probe_scores`. A head of
    format 1 has both in its metadata instead.
    """

    def __init__(self, graph: bytes, bundle_id: str) -> None:
        if len(graph) > MAX_HEAD_BYTES:
            raise ModelError(f"the head has {len(graph)} bytes, and the limit is {MAX_HEAD_BYTES}")
        self._session = Session(graph)
        try:
            ((self.input_name, width),) = self._session.input_widths.items()
            scores, *constants = self._session(**{self.input_name: make_probe_input(width)})
            if constants:
                actual_id, expected = "".join(chr(int(code)) for code in constants[0]), constants[1]
            else:
                actual_id, expected = self._session.metadata["bundle_id"], json.loads(self._session.metadata["probe"])
            if not np.abs(scores - np.reshape(expected, (1, len(SCALES)))).max() <= _PROBE_TOLERANCE:
                raise ValueError(f"expected {expected}, got {scores}")
        except Exception as error:  # an unknown graph can fail in any way, and onnxruntime's errors share no base class
            raise ModelError("the head is corrupt: it does not reproduce the scores of its probe input") from error
        if actual_id != bundle_id:
            raise ModelError(f"the head was made for bundle {actual_id}, not for {bundle_id}")

    def __call__(self, projected: ProjectedFeatures) -> Floats:
        """Return valence, arousal and dominance, of shape (segments, 3)."""
        return self._session.run(["scores"], **{self.input_name: getattr(projected, self.input_name)})["scores"]
