"""Runs the protocol on the corpora of a study."""

import math
import random
from functools import cache, partial
from itertools import product
from typing import Final

import numpy as np

from cloud_trainer.evaluation import EvaluationError
from cloud_trainer.evaluation.report import Document
from cloud_trainer.features import Dataset
from cloud_trainer.studies.context import NamedArrays, StudyContext
from cloud_trainer.studies.supervised.curves import (
    PAPER_TURNS_PER_SPEAKER,
    Accuracies,
    AdaptationSize,
    evaluate_held_out_speaker,
    train_classifier,
)
from cloud_trainer.studies.supervised.dataset import BinaryDataset, build_binary_dataset
from cloud_trainer.studies.supervised.hypothesis_tests import Curves, build_report
from cloud_trainer.studies.supervised.svm import SVM_HYPERPARAMETERS
from edge_sdk.types import SCALES

_SCALES: Final = ("arousal", "valence")
_DRAWS_PER_TRIAL: Final = 2  # the default ten trials give the paper's twenty draws
_MIN_SPEAKERS: Final = 3


def run_supervised_study(context: StudyContext) -> Document:
    """How many labels adapt an SVM to the last manifest? (Abdelwahab and Busso, 2015)"""
    if len(context.corpora) < 2:
        raise EvaluationError("this study needs two manifests or more: the sources, and last the target")
    scales = [
        scale
        for scale in _SCALES
        if all(
            any(not math.isnan(clip.labels[SCALES.index(scale)]) for clip in corpus.clips) for corpus in context.corpora
        )
    ]
    if not scales:
        raise EvaluationError("this study needs ratings of arousal in every manifest, or of valence")
    *sources, target = (corpus.name for corpus in context.corpora)
    curves = {scale: _measure_curves(context, scale) for scale in scales}
    return build_report(curves, sources, target, draw_count=_DRAWS_PER_TRIAL * context.options.trials)


def _measure_curves(context: StudyContext, scale: str) -> Curves:
    options = context.options
    *sources, target = (
        _load_binary_dataset(context.dataset, corpus.name, scale, context.corpora[-1] is corpus)
        for corpus in context.corpora
    )
    names, counts = np.unique(target.speakers, return_counts=True)
    if len(names) < _MIN_SPEAKERS:
        raise EvaluationError(f"the target needs {_MIN_SPEAKERS} known speakers with low or high {scale}")
    other_speaker_count = len(names) - 1
    speakers = [count for count in options.select_grid((1, 2, 4, 8, 16), (2,)) if count < other_speaker_count] + [
        other_speaker_count
    ]
    cap_options = (True, False) if counts.mean() > 2 * PAPER_TURNS_PER_SPEAKER else (False,)
    sizes = [AdaptationSize(count, capped) for capped, count in product(cap_options, speakers)]
    get_classifiers = cache(lambda: [train_classifier(source, target) for source in sources])
    draw_count = _DRAWS_PER_TRIAL * options.trials

    def evaluate_fold(speaker: str) -> NamedArrays:
        if len(np.unique(target.classes[target.speakers != speaker])) < 2:
            raise EvaluationError(f"without {speaker}, the target has only low {scale} or only high")
        return evaluate_held_out_speaker(
            speaker, get_classifiers(), target, sizes, draw_count=draw_count, seed=options.seed
        )._asdict()

    test_speakers, folds = random.Random(0).sample(names.tolist(), len(names))[: options.speakers], []
    for speaker in test_speakers:
        key = "supervised", scale, speaker, sizes, draw_count, options.seed, SVM_HYPERPARAMETERS
        folds.append(context.get_or_compute(key, partial(evaluate_fold, speaker)))
        context.on_progress(f"supervised, {scale}", len(folds), len(test_speakers))
    return Curves(
        sizes, Accuracies(**{name: np.array([result[name] for result in folds]) for name in Accuracies._fields})
    )


def _load_binary_dataset(dataset: Dataset, corpus: str, scale: str, is_target: bool) -> BinaryDataset:
    """Return one corpus's dataset. A target's unknown speakers are excluded, since any could be the test speaker."""
    rows = [
        (utterance.pooled, clip.labels[SCALES.index(scale)], clip.speaker)
        for clip, (utterance,) in zip(dataset.clips, dataset.utterances, strict=True)
        if clip.corpus == corpus and utterance.has_speech and (clip.known_speaker or not is_target)
    ]
    if rows:
        features, labels, speakers = zip(*rows, strict=True)
        if len(np.unique((binary_dataset := build_binary_dataset(np.array(features), labels, speakers)).classes)) == 2:
            return binary_dataset
    raise EvaluationError(f"{corpus} needs speech with both low and high {scale}")
