"""Grouping keys, corpus weights and label harmonization for training."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from cloud_trainer.corpora import Clip
from cloud_trainer.corpora.emotions import get_emotion_label
from cloud_trainer.features import Dataset
from cloud_trainer.metrics import Float64Array

_NEUTRAL_MARGIN: Final = 0.15


def get_speaker_key(clip: Clip) -> tuple[str, str]:
    """Return the corpus and the speaker. A corpus's unknown speakers share the empty name."""
    return clip.corpus, clip.speaker if clip.known_speaker else ""


def get_emotion_key(clip: Clip) -> Hashable:
    """Return the clip's emotion, or without one the sign of each rating, which is 0 near neutral."""
    return clip.emotion or tuple(int(label > _NEUTRAL_MARGIN) - int(label < -_NEUTRAL_MARGIN) for label in clip.labels)


def compute_corpus_weights(clips: Sequence[Clip]) -> dict[str, float]:
    """Return the sample weight of each corpus's clips. A corpus's total weight grows sublinearly with its size."""
    return {corpus: size ** (-1 / 3) for corpus, size in Counter(clip.corpus for clip in clips).items()}


def harmonize_labels(dataset: Dataset) -> Dataset:
    """Return `dataset` with the labels of `compute_harmonized_labels`."""
    rows = compute_harmonized_labels(dataset.clips).tolist()
    clips = (replace(clip, labels=tuple(labels)) for clip, labels in zip(dataset.clips, rows, strict=True))
    return replace(dataset, clips=tuple(clips))


def compute_harmonized_labels(clips: Sequence[Clip]) -> Float64Array:
    """Scale each corpus's labels to the largest RMS of any corpus, then align each emotion's mean across corpora.

    Ratings that are averaged over many raters lie nearer to 0 than labels derived from a category. Without this step a
    head would learn to identify the corpus, and shrink its scores for every speaker who resembles the narrower one.
    """
    labels = np.array([clip.labels for clip in clips])
    _, corpus_indices = np.unique([clip.corpus for clip in clips], return_inverse=True)
    membership = np.eye(corpus_indices.max() + 1)[corpus_indices].T
    rms = np.sqrt(membership @ np.nan_to_num(labels) ** 2 / np.maximum(membership @ ~np.isnan(labels), 1))
    gains = np.divide(rms.max(axis=0), rms, out=np.ones_like(rms), where=rms > 0)
    harmonized: Float64Array = labels * gains[corpus_indices]
    emotions = np.array([get_emotion_label(clip) or "" for clip in clips])
    for emotion in set(emotions) - {""}:
        rows = emotions == emotion
        counts = membership[:, rows] @ ~np.isnan(labels[rows])
        means = np.ma.divide(membership[:, rows] @ np.nan_to_num(harmonized[rows]), counts)
        harmonized[rows] += (means.mean(axis=0) - means).filled(0)[corpus_indices[rows]]
    return harmonized.clip(-1, 1)
