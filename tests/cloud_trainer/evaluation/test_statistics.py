from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.corpora import Clip
from cloud_trainer.evaluation import Outcome, Recording, Speaker, summarise


def make_outcome(name, labels, scores, base=None, *, corpus="corpus", seed=0):
    test = tuple(Recording(Clip(Path(), name, corpus, tuple(row)), None) for row in labels)
    return Outcome(Speaker(name, corpus, None, (), test), seed, scores, scores if base is None else base, 0.0, False)


def sample_outcomes(rng, speakers, *, corpus="corpus", clips=12, seed=0):
    """Each speaker's base scores have a random offset, which the system halves."""
    for index in range(speakers):
        labels, offset = rng.uniform(-1, 1, (clips + index % 5, 3)), rng.normal(0, 0.4, 3)
        scores = 0.7 * labels + rng.normal(0, 0.3, labels.shape)
        yield make_outcome(f"{corpus}{index}", labels, scores + offset / 2, scores + offset, corpus=corpus, seed=seed)


def get_columns(outcomes, field, scale):
    labels = [clip.labels[scale] for each in outcomes for clip, _ in each.speaker.test]
    return np.concatenate([getattr(each, field)[:, scale] for each in outcomes]), np.array(labels)


def compute_r(x, y):
    return np.corrcoef(x, y)[0, 1]


def compute_lin_ccc(x, y):
    return 2 * np.cov(x, y, bias=True)[0, 1] / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)


@given(st.integers(0, 999), st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(0, 2))
def test_metrics_match_their_definitions(seed, sizes, scale):
    rng = np.random.default_rng(seed)
    corpora = [list(sample_outcomes(rng, size, corpus=f"corpus {index} ")) for index, size in enumerate(sizes)]
    accuracy = summarise([each for group in corpora for each in group])

    def average_corpora(measure, field="scores"):
        return np.mean([measure(*get_columns(group, field, scale)) for group in corpora])

    def average_speakers(measure):
        return np.mean([np.mean([measure(each) for each in group]) for group in corpora])

    def compute_speaker_ccc(each, field="scores"):
        return compute_lin_ccc(*get_columns([each], field, scale))

    expected = {
        "ccc": average_corpora(compute_lin_ccc),
        "base_ccc": average_corpora(compute_lin_ccc, "base_scores"),
        "relative_gain": average_corpora(compute_lin_ccc) / average_corpora(compute_lin_ccc, "base_scores") - 1,
        "r": average_corpora(compute_r),
        "speaker_ccc": average_speakers(compute_speaker_ccc),
        "speaker_r": average_speakers(lambda each: np.corrcoef(*get_columns([each], "scores", scale))[0, 1]),
        "r_gain": average_corpora(compute_r) - average_corpora(compute_r, "base_scores"),
        "worse": average_speakers(lambda each: compute_speaker_ccc(each) < compute_speaker_ccc(each, "base_scores")),
    }
    assert {name: getattr(accuracy, name)[scale].value for name in expected} == pytest.approx(expected)


def test_intervals_have_about_95_percent_coverage():
    rng = np.random.default_rng(0)
    truth = compute_lin_ccc(*get_columns(list(sample_outcomes(rng, 3000)), "scores", 0))
    is_covered = [
        low <= truth <= high for _ in range(60) for _, low, high in summarise(list(sample_outcomes(rng, 25))).ccc
    ]
    assert 0.86 < np.mean(is_covered) < 0.99


def test_gains_are_paired():
    accuracy = summarise(
        [
            make_outcome(each.speaker.name, each.base_scores, each.scores)
            for each in sample_outcomes(np.random.default_rng(0), 8)
        ]
    )
    assert accuracy.ccc[0].high - accuracy.ccc[0].low > 0.01
    assert accuracy.gain[0] == accuracy.worse[0] == (0, 0, 0)


def test_seeds_are_averaged_and_add_no_speakers():
    runs = [list(sample_outcomes(np.random.default_rng(seed), 8, seed=seed)) for seed in (0, 1)]
    both = summarise(runs[0] + runs[1])
    assert both.speakers == 8
    assert both.ccc[0].value == pytest.approx(np.mean([summarise(run).ccc[0].value for run in runs]))


def test_a_scale_is_averaged_over_the_corpora_that_have_it():
    labels = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    first = make_outcome("a", labels * (1, np.nan, np.nan), -labels, corpus="first")
    second = make_outcome("b", labels * (1, 1, np.nan), labels, corpus="second")
    accuracy = summarise([first, second])
    assert [each.value for each in accuracy.r] == pytest.approx([0, 1, np.nan], nan_ok=True)
    assert np.isnan(accuracy.r[1].low), "one speaker in each corpus gives no interval"


def test_a_speaker_with_constant_labels_has_no_speaker_ccc():
    labels = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    accuracy = summarise([make_outcome("varied", labels, labels), make_outcome("flat", np.full((20, 3), 0.3), labels)])
    assert accuracy.speaker_ccc[0].value == pytest.approx(1)
    assert accuracy.ccc[0].value < 0.8
