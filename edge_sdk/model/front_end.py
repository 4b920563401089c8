"""The VAD and the encoder: from 16 kHz samples to the features of each speech segment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from edge_sdk.errors import ModelError
from edge_sdk.runtime import Session
from edge_sdk.types import Floats
from edge_sdk.vad import SpeechSegment, VadModel, VadOptions, find_speech

VAD_FILE: Final = "detector.onnx"
ENCODER_FILE: Final = "encoder.onnx"
_ENCODER_OUTPUTS: Final = ("features", "speech", "voice", "voice_frames")
TARGET_RMS: Final = 0.05
"""The RMS to which a segment is normalized, so that its features are independent of the recording level."""


@dataclass(frozen=True, eq=False)
class EncoderOutput:
    """A speech segment and the encoder's outputs for it."""

    speech: SpeechSegment
    features: Floats
    speaker_embedding: Floats | None
    """A vector of unit length. None if the model has no `voice` output."""
    speaker_frames: Floats | None = None
    """A speaker embedding for each 80 ms, of shape (steps, width). None if the model has no `voice_frames` output."""

    @property
    def seconds(self) -> float:
        return self.speech.end - self.speech.start


class FrontEnd:
    """Runs the VAD and the encoder. `outputs` maps each file name to the outputs to use, as in a manifest.

    An encoder may consist of several graphs, each of which takes a segment's samples. If none outputs `features`, the
    ComParE-style acoustic features are computed instead.
    """

    def __init__(
        self, files: Mapping[str, bytes], outputs: Mapping[str, Sequence[str]], vad_options: VadOptions
    ) -> None:
        self.vad = VadModel(Session(files[VAD_FILE]), vad_options)
        self._speech_threshold = vad_options.speech_threshold
        requested = {file: [name for name in names if name in _ENCODER_OUTPUTS] for file, names in outputs.items()}
        # The graph that outputs `speech` runs first, so that a rejected segment skips the others.
        ordered = sorted(requested.items(), key=lambda item: "speech" not in item[1])
        self._graphs = [(Session(files[file]), names) for file, names in ordered if names]

    def encode(self, speech: SpeechSegment) -> EncoderOutput | None:
        """Encode one VAD segment. Return None if its speech probability is below the threshold, as for a laugh."""
        values: dict[str, Floats] = {}
        for session, names in self._graphs:
            values |= session.run(names, samples=speech.samples)
            if "speech" in values and values["speech"].item() < self._speech_threshold:
                return None
        features = values["features"][0] if "features" in values else _compute_acoustic_features(speech.samples)
        speaker_embedding = values["voice"][0] if "voice" in values else None
        return EncoderOutput(speech, features, speaker_embedding, values.get("voice_frames"))

    def encode_all(self, blocks: Iterable[Floats]) -> Iterator[EncoderOutput]:
        """Yield the encoded speech segments of a recording, given as `blocks` of 16 kHz mono samples."""
        return filter(None, map(self.encode, find_speech(self.vad, blocks)))


def _compute_acoustic_features(samples: Floats) -> Floats:
    try:
        from edge_sdk.acoustic import compare_features  # needs an extra, and is slow to import
    except ModuleNotFoundError as error:
        raise ModelError(str(error)) from error
    gain = TARGET_RMS / np.sqrt(np.mean(np.square(samples, dtype=np.float64)) + 1e-20)
    return compare_features((samples * gain).astype(np.float32))
