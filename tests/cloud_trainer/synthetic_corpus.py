"""Labelled corpora of stub utterances, for the tests of training and evaluation."""

import csv
from dataclasses import asdict, replace

import numpy as np

from cloud_trainer.corpora import Clip, Corpus
from edge_sdk.model.config import EMOTION_NORMS
from edge_sdk.types import SCALES
from tests.support import encode_wav, make_utterance

EMOTIONS = ("neutral",) * 6 + ("happy", "sad", "angry") * 5
"""The emotions of each part of a speaker's clips."""


def write_speaker(directory, corpus, index, *, emotions=EMOTIONS, duration_s=1.5, offset_std=0.1):
    """Write both parts of a speaker, whose stub scores are 0.7 of the labels plus a speaker offset and noise."""
    rng, name, clips = np.random.default_rng([index, *corpus.encode()]), f"{corpus}-{index:02}", []
    offset = rng.normal(0, offset_std, 3)
    for part in "AB":
        for number, emotion in enumerate(emotions):
            labels, file = tuple(EMOTION_NORMS[emotion]), directory / f"{name}-{part}{number:02}.wav"
            scores = (0.7 * np.array(labels) + offset + rng.normal(0, 0.05, 3)).clip(-1, 1)
            file.write_bytes(encode_wav(make_utterance(index, scores, duration_s, embedding_noise=0.1)))
            clips.append(Clip(file, name, corpus, labels, emotion, part=part, sex=("female", "male")[index % 2]))
    return clips


def build_corpus(*speakers):
    return Corpus(speakers[0][0].corpus, tuple(clip for clips in speakers for clip in clips), "CC0 1.0", "synthetic")


def write_manifest(path, clips, columns=(*SCALES, "emotion", "part", "sex")):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["file", "speaker", *columns], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(asdict(clip) | dict(zip(SCALES, clip.labels, strict=True)) for clip in clips)
    return path


def map_clips(dataset, function):
    return replace(dataset, clips=tuple(map(function, dataset.clips)))
