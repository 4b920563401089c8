"""A stub model with known outputs, and the synthetic utterances that it decodes.

The generator needs only numpy. `tests.support.stub_model` imports torch, so it is not imported here.
"""

from tests.support.utterances import (
    SAMPLE_RATE,
    concatenate_clips,
    encode_wav,
    get_speaker_embedding,
    make_similar_speaker,
    make_utterance,
    make_utterances,
)

__all__ = [
    "SAMPLE_RATE",
    "concatenate_clips",
    "encode_wav",
    "get_speaker_embedding",
    "make_similar_speaker",
    "make_utterance",
    "make_utterances",
]
