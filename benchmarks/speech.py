"""Missed speech and false alarms. The reference is format 1's model: Silero's VAD, without a speech classifier.

Run `VOICEKIN_CORPORA=... VOICEKIN_RELEASED=... python -m benchmarks.speech`. It fails if a target is missed.
"""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import (
    exit_if_missed,
    get_corpus_directory,
    load_corpus_clips,
    print_heading,
    print_limit_row,
    print_row,
    sample_clips,
)
from cloud_trainer.features.augmentation import Augmentation
from edge_sdk import Recognizer
from edge_sdk.audio import find_recordings, read
from edge_sdk.types import SAMPLE_RATE, Floats

MAX_CONVERSATION_LOST: Final = 0.05
MAX_EVENTS_SCORED: Final = 0.03

_CLIP_COUNT: Final = 150


def load_format_1() -> Recognizer:
    if "VOICEKIN_RELEASED" not in os.environ:
        sys.exit("set VOICEKIN_RELEASED to the directory that contains format-1/model")
    return Recognizer(Path(os.environ["VOICEKIN_RELEASED"], "format-1", "model"))


def compute_scored_mask(recognizer: Recognizer, samples: Floats) -> NDArray[np.bool_]:
    """Return, for each sample, whether it is in a scored segment."""
    mask = np.zeros(len(samples), bool)
    for segment in recognizer.predict(samples, sample_rate=SAMPLE_RATE):
        mask[round(segment.start * SAMPLE_RATE) : round(segment.end * SAMPLE_RATE)] = True
    return mask


def create_distortions(ambience_directory: Path) -> dict[str, Callable[[Floats], Floats]]:
    rng, ambiences = np.random.default_rng(0), [str(file) for file in find_recordings(ambience_directory)]
    return {
        "in pink noise at 5 dB SNR": lambda clip: Augmentation(snr_db=5).apply(clip, rng),
        "in pink noise at 0 dB SNR": lambda clip: Augmentation(snr_db=0).apply(clip, rng),
        "in an ambience at 5 dB SNR": lambda clip: Augmentation(snr_db=5, background=rng.choice(ambiences)).apply(
            clip, rng
        ),
        "with a peak of -46 dBFS": lambda clip: np.rint(clip * 164 / np.abs(clip).max()) / 2**15,
        "in the telephone band": lambda clip: Augmentation(telephone=True).apply(clip, rng),
        "with 20 dB of clipping": lambda clip: np.clip(10 * clip / np.abs(clip).max(), -1, 1),
    }


def measure_all(recognizer: Recognizer, reference: Recognizer) -> Iterator[bool]:
    print_heading("voicekin", "limit")
    meetings = [read(file) for file in find_recordings(get_corpus_directory("conversation"))]
    actual, expected = (
        np.concatenate([compute_scored_mask(model, meeting) for meeting in meetings])
        for model in (recognizer, reference)
    )
    yield print_limit_row(
        "Lost of format 1's speech in meetings", 1 - actual[expected].mean(), MAX_CONVERSATION_LOST, ".1%"
    )
    sounds = get_corpus_directory("sounds") / "test"
    scored_fraction = np.mean([bool(recognizer.predict(file)) for file in find_recordings(sounds / "events")])
    yield print_limit_row("Non-speech events scored", float(scored_fraction), MAX_EVENTS_SCORED, ".1%")

    print_heading("voicekin", "format 1")
    clips = [
        read(clip.file)
        for clip in sample_clips([*load_corpus_clips("ravdess"), *load_corpus_clips("nemo")], _CLIP_COUNT)
    ]
    for name, distort in create_distortions(sounds / "ambience").items():
        distorted = list(map(distort, clips))
        missed, allowed = (
            np.mean([not model.predict(clip, sample_rate=SAMPLE_RATE) for clip in distorted])
            for model in (recognizer, reference)
        )
        yield print_row(f"Clips missed {name}", f"{missed:.1%}", f"{allowed:.1%}", bool(missed <= allowed))


if __name__ == "__main__":
    exit_if_missed(measure_all(Recognizer(), load_format_1()))
