"""Whisper's log-mel spectrogram as matrix products. ONNX's STFT operator is slow, and some providers lack it."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from onnxscript import GraphBuilder

from edge_sdk.model.front_end import TARGET_RMS
from edge_sdk.types import SAMPLE_RATE
from export.graph import Value, add_constant, add_input, add_output, create_graph, serialize_graph

MEL_BANDS: Final = 80
DISTINCT_MEL_BANDS: Final = 78
"""Higher bands extend past 7.7 kHz, where resamplers differ, so they repeat the last distinct band."""

_DYNAMIC_RANGE_DB: Final = 60.0  # with Whisper's 80 dB, the features depend too much on the noise floor
_WINDOW_SAMPLES: Final = 400
_HALF_WINDOW: Final = _WINDOW_SAMPLES // 2
_HOP_SAMPLES: Final = 160


def build_log_mel_graph() -> bytes:
    """Return a graph from `samples` to `mel`. It is the first stage of our encoder, on the device and in training."""
    graph = create_graph("log_mel")
    add_output(graph, "mel", add_log_mel(graph), ["frames", MEL_BANDS])
    return serialize_graph(graph)


def add_log_mel(graph: GraphBuilder, *, remove_dc_offset: bool = True) -> Value:
    """Add the input `samples`, and return its RMS-normalized log-mel spectrogram of shape (frames, MEL_BANDS)."""
    op = graph.op
    samples = add_input(graph, "samples", ["samples"])
    if remove_dc_offset:
        samples = op.Sub(samples, op.ReduceMean(samples))
    rms = op.Sqrt(op.Add(op.ReduceMean(op.Mul(samples, samples)), 1e-20))
    power = _add_power_spectrogram(graph, op.Mul(samples, op.Div(TARGET_RMS, rms)))
    mel = op.MatMul(power, add_constant(graph, compute_mel_filters(), np.float16))
    floor = op.Max(op.Mul(op.ReduceMax(mel, keepdims=0), 10 ** (-_DYNAMIC_RANGE_DB / 10)), 1e-10)
    return op.Add(op.Mul(op.Log(op.Max(mel, floor)), float(0.25 / np.log(10))), 1.0)


def _add_power_spectrogram(graph: GraphBuilder, samples: Value) -> Value:
    """The Hann window is symmetric, so the real part needs only the sum of a frame's mirrored halves, and the imaginary
    part only their difference.
    """
    op = graph.op
    frame_count = op.Div(op.Shape(samples), [_HOP_SAMPLES])
    padded = op.Pad(samples, [_HALF_WINDOW, 2 * _HOP_SAMPLES], mode="reflect")
    hops = op.Reshape(op.Slice(padded, [0], op.Mul(op.Add(frame_count, [2]), [_HOP_SAMPLES])), [-1, _HOP_SAMPLES])

    def slice_hop(hop: int, start: int, end: int, step: int) -> Value:
        """Return the samples `start:end:step` of hop number `hop` of every frame."""
        return op.Slice(hops, [hop, start], op.Concat(op.Add(frame_count, [hop]), [end], axis=0), [0, 1], [1, step])

    center = _HALF_WINDOW - _HOP_SAMPLES
    right = op.Concat(slice_hop(1, center, _HOP_SAMPLES, 1), slice_hop(2, 0, 2 * center, 1), axis=1)
    left = op.Concat(slice_hop(1, center, -_HOP_SAMPLES - 1, -1), slice_hop(0, _HOP_SAMPLES - 1, 0, -1), axis=1)

    offsets = np.arange(_HALF_WINDOW)[:, None]
    # The center sample is in both halves, so it has half the weight.
    window = add_constant(graph, np.where(offsets == 0, 0.5, 0.5 + 0.5 * np.cos(np.pi * offsets / _HALF_WINDOW)))
    angles = op.Mul(add_constant(graph, offsets), add_constant(graph, np.arange(_HALF_WINDOW + 1)))
    angles = op.Mul(op.Mod(angles, float(_WINDOW_SAMPLES), fmod=1), 2 * np.pi / _WINDOW_SAMPLES)
    real = op.MatMul(op.Add(right, left), op.Mul(op.Cos(angles), window))
    imaginary = op.MatMul(op.Sub(right, left), op.Mul(op.Sin(angles), window))
    return op.Add(op.Mul(real, real), op.Mul(imaginary, imaginary))


def compute_mel_filters() -> NDArray[Any]:
    """Return triangular filters of unit area on Slaney's mel scale, of shape (bins, MEL_BANDS)."""
    mels = np.linspace(0, 15 + 27 * np.log(SAMPLE_RATE / 2000) / np.log(6.4), MEL_BANDS + 2)
    edges_hz = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bins_hz = np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / SAMPLE_RATE)
    triangles = (edges_hz[band : band + 3] for band in np.minimum(np.arange(MEL_BANDS), DISTINCT_MEL_BANDS - 1))
    filters = [np.interp(bins_hz, edges, [0, 2 / (edges[2] - edges[0]), 0]) for edges in triangles]
    return np.stack(filters, axis=1).astype(np.float32)
