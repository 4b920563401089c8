"""The paper's protocol (section 3.1): leave one speaker out, and adapt on repeated draws from the others."""

import math
import random
from collections.abc import Sequence
from itertools import product
from typing import Final, NamedTuple

import numpy as np

from cloud_trainer.metrics import Float64Array
from cloud_trainer.studies.supervised.dataset import BinaryDataset, select_features
from cloud_trainer.studies.supervised.svm import ADAPTATION_SCHEMES, fit_linear_svm, predict_classes
from edge_sdk.types import Ints

PAPER_TURNS_PER_SPEAKER: Final = 30
"""The paper's RECOLA has 700 turns from 23 speakers."""


class AdaptationSize(NamedTuple):
    """The size of an adaptation set: the turn count of `speakers` speakers."""

    speakers: int
    capped: bool
    """Whether each speaker contributes at most `PAPER_TURNS_PER_SPEAKER` turns."""


class Classifier(NamedTuple):
    weights: Float64Array
    target: BinaryDataset
    """Restricted to the features selected on the SVM's training set."""


class Accuracies(NamedTuple):
    """Accuracies on one test speaker. When stacked, the first axis of each field is the test speaker."""

    turns: Float64Array
    majority_class: Float64Array
    within_corpus: Float64Array
    unadapted: Float64Array
    """Shape (sources,)."""
    adapted: Float64Array
    """Shape (sources, schemes, 2, sizes): drawn from few speakers, then from all."""
    adaptation_turns: Float64Array
    """Shape (sizes,)."""


def train_classifier(source: BinaryDataset, target: BinaryDataset) -> Classifier:
    columns = select_features(source)
    weights = fit_linear_svm(source.features[:, columns], source.classes)
    return Classifier(weights, target._replace(features=target.features[:, columns]))


def evaluate_held_out_speaker(
    speaker: str,
    sources: Sequence[Classifier],
    target: BinaryDataset,
    sizes: Sequence[AdaptationSize],
    *,
    draw_count: int,
    seed: int,
) -> Accuracies:
    """Return the accuracies on `speaker`. All sources and schemes share adaptation sets, so results are paired."""
    test_rows = np.flatnonzero(target.speakers == speaker)
    other_rows = [np.flatnonzero(target.speakers == other) for other in np.unique(target.speakers) if other != speaker]

    def compute_accuracy(weights: Float64Array, dataset: BinaryDataset) -> float:
        return float(np.mean(predict_classes(weights, dataset.features[test_rows]) == dataset.classes[test_rows]))

    adapted, adaptation_turns = np.zeros((len(sources), len(ADAPTATION_SCHEMES), 2, len(sizes))), np.zeros(len(sizes))
    for index, size in enumerate(sizes):
        pairs = sample_adaptation_sets(
            other_rows, size, draw_count=draw_count, rng=random.Random(repr((seed, speaker, size)))
        )
        adaptation_turns[index] = np.mean([len(concentrated_rows) for concentrated_rows, _ in pairs])
        for (source_index, (weights, dataset)), (scheme_index, adapt), sampling_index in product(
            enumerate(sources), enumerate(ADAPTATION_SCHEMES.values()), range(2)
        ):
            subsets = (dataset.take(pair[sampling_index]) for pair in pairs)
            adapted_weights = (adapt(weights, subset.features, subset.classes) for subset in subsets)
            adapted[source_index, scheme_index, sampling_index, index] = np.mean(
                [compute_accuracy(candidate, dataset) for candidate in adapted_weights]
            )
    return Accuracies(
        turns=np.array(float(len(test_rows))),
        majority_class=np.array((1 + abs(target.classes[test_rows].mean())) / 2),
        within_corpus=np.array(compute_accuracy(*train_classifier(target.take(target.speakers != speaker), target))),
        unadapted=np.array([compute_accuracy(*source) for source in sources]),
        adapted=adapted,
        adaptation_turns=adaptation_turns,
    )


def sample_adaptation_sets(
    rows_by_speaker: Sequence[Ints], size: AdaptationSize, *, draw_count: int, rng: random.Random
) -> list[tuple[Ints, Ints]]:
    """Return per draw the rows of `size.speakers` speakers, and as many rows from all. Uncapped groups are distinct."""
    groups: set[tuple[int, ...]] = set()
    while len(groups) < min(draw_count, math.comb(len(rows_by_speaker), size.speakers)):
        groups.add(tuple(sorted(rng.sample(range(len(rows_by_speaker)), size.speakers))))
    shuffle, limit = (
        np.random.default_rng(rng.getrandbits(64)).permutation,
        PAPER_TURNS_PER_SPEAKER if size.capped else None,
    )
    sampled_groups = (sorted(groups) * draw_count)[:draw_count] if size.capped else sorted(groups)
    concentrated_rows = [
        np.concatenate([shuffle(rows_by_speaker[speaker])[:limit] for speaker in group]) for group in sampled_groups
    ]
    return [(rows, shuffle(np.concatenate(rows_by_speaker))[: len(rows)]) for rows in concentrated_rows]
