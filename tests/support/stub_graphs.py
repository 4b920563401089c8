"""The stub model's VAD and encoder graphs, which demodulate the signal of `utterances.py`."""

import numpy as np
from onnx import numpy_helper
from onnxscript import FLOAT, script
from onnxscript import opset18 as op

from tests.support.utterances import FEATURE_WIDTH, SIGNAL, compute_tone_phases

VAD_INPUT_SAMPLES = 576


def get_output_maps(encoder_version):
    """Return the matrices that map version 1's features and speaker embedding to those of `encoder_version`.

    Version 2 reverses and negates both vectors and appends 8 zeros. The rows are orthonormal.
    """
    identities = np.eye(FEATURE_WIDTH, dtype=np.float32), np.eye(SIGNAL.speaker_width, dtype=np.float32)
    return {1: identities, 2: tuple(np.pad(-matrix[::-1], ((0, 0), (0, 8))) for matrix in identities)}[encoder_version]


def build_vad_graph():
    """Return a VAD that reports speech in the frames where the pilot tone has over 6% of the power."""
    pilot_basis = _to_tensor(_compute_fourier_basis(VAD_INPUT_SAMPLES)[:, 0].T)

    @script()
    def stub_vad(
        rows: FLOAT[None, VAD_INPUT_SAMPLES],
        h: FLOAT[1, 1, 1],
        c: FLOAT[1, 1, 1],
    ) -> tuple[FLOAT[None], FLOAT[1, 1, 1], FLOAT[1, 1, 1]]:
        pilot_power = op.ReduceSumSquare(rows @ op.Constant(value=pilot_basis), [1], keepdims=0) / 2.0
        total_power = op.ReduceMean(rows * rows, [1], keepdims=0)
        probabilities = op.Cast(pilot_power > 0.06 * total_power, to=1)
        next_h = op.Identity(h)
        next_c = op.Identity(c)
        return probabilities, next_h, next_c

    return _serialize(stub_vad)


def build_encoder_graph(encoder_version):
    """Return an encoder with the outputs `features`, `speech`, `voice` and `voice_frames`."""
    frame_samples, depth = SIGNAL.frame_samples, SIGNAL.modulation_depth
    pilot_gain = SIGNAL.pilot_amplitude / SIGNAL.carrier_amplitude
    frame_shape = [-1, frame_samples]
    basis = _to_tensor(_compute_fourier_basis(frame_samples).transpose(0, 2, 1))
    feature_weights, embedding_weights = (
        _to_tensor(np.pad(matrix, ((1, FEATURE_WIDTH + 1 - len(matrix)), (0, 0))))
        for matrix in get_output_maps(encoder_version)
    )

    @script()
    def stub_encoder(samples: FLOAT[None]) -> tuple[FLOAT[1, None], FLOAT[1, 1], FLOAT[1, None], FLOAT[None, None]]:
        usable_samples = op.Shape(samples) / frame_samples * frame_samples
        frames = op.Reshape(op.Slice(samples, [0], usable_samples), frame_shape)
        amplitudes = op.ReduceL2(frames @ op.Constant(value=basis), [0], keepdims=0) + 1e-9
        pilot = op.Gather(amplitudes, [0], axis=1)
        frame_levels = pilot_gain * amplitudes / pilot
        weights = op.Pow(pilot / op.ReduceMax(pilot), 4.0)  # suppresses silent and partly filled frames
        levels = op.ReduceSum(frame_levels * weights, [0]) / op.ReduceSum(weights)
        values = (levels - 1.0) / depth
        features = values @ op.Constant(value=feature_weights)
        speech = op.Clip(1.0 - op.Gather(levels, [-1], axis=1), 0.0, 1.0)
        voice = op.LpNormalization(values @ op.Constant(value=embedding_weights))
        voice_frames = op.LpNormalization((frame_levels - 1.0) @ op.Constant(value=embedding_weights))
        return features, speech, voice, voice_frames

    return _serialize(stub_encoder)


def _compute_fourier_basis(sample_count):
    """Return Hann-windowed cosines and sines that measure each tone's amplitude: (2, tones, sample_count)."""
    phases, window = compute_tone_phases(sample_count), np.hanning(sample_count + 1)[:-1]
    return np.stack([np.cos(phases), np.sin(phases)]) * 2 * window / window.sum()


def _to_tensor(array):
    return numpy_helper.from_array(array.astype(np.float32))


def _serialize(function):
    return function.to_model_proto(ir_version=8).SerializeToString()
