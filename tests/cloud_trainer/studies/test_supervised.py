import json
import random
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from cloud_trainer.corpora import read_manifests
from cloud_trainer.evaluation import EvaluationError
from cloud_trainer.evaluation.report import to_html, to_json
from cloud_trainer.studies import StudyContext, StudyOptions, run_studies
from cloud_trainer.studies.supervised.curves import PAPER_TURNS_PER_SPEAKER, AdaptationSize, sample_adaptation_sets
from cloud_trainer.studies.supervised.dataset import BinaryDataset, build_binary_dataset, select_features
from cloud_trainer.studies.supervised.hypothesis_tests import compute_proportion_p_value
from cloud_trainer.studies.supervised.svm import ADAPTATION_SCHEMES, fit_adaptive_svm, fit_linear_svm, predict_classes
from cloud_trainer.training import PRESETS


def sample_two_classes(rng, count, direction):
    features = rng.standard_normal((count, len(direction)), np.float32)
    return features, np.sign(features @ direction + 0.3 * rng.standard_normal(count))


@settings(max_examples=20)
@example(seed=0, count=20, cost=10.0)
@given(st.integers(0, 2**32), st.integers(1, 25), st.sampled_from([0.003, 0.1, 1.0, 10.0]))
def test_the_adaptive_svm_matches_a_general_solver(seed, count, cost):
    """SLSQP gets the primal problem, with a slack for each turn, so it shares nothing with the dual's solver."""
    rng = np.random.default_rng(seed)
    source = rng.standard_normal(5)
    features, classes = sample_two_classes(rng, count, rng.standard_normal(4))
    signed = np.c_[features, np.ones(count)] * classes[:, None]
    reference = optimize.minimize(
        lambda x: np.sum((x[:5] - source) ** 2) / 2 + cost * x[5:].sum(),
        np.r_[source, np.maximum(1 - signed @ source, 0)],
        jac=lambda x: np.r_[x[:5] - source, np.full(count, cost)],
        method="SLSQP",
        bounds=[(None, None)] * 5 + [(0, None)] * count,
        constraints=optimize.LinearConstraint(np.c_[signed, np.eye(count)], lb=1),
        tol=1e-12,
    )
    np.testing.assert_allclose(fit_adaptive_svm(source, features, classes, cost=cost), reference.x[:5], atol=2e-3)


@pytest.mark.parametrize("adapt", ADAPTATION_SCHEMES.values())
def test_each_scheme_improves_accuracy_on_the_target(adapt):
    rng = np.random.default_rng(0)
    source = fit_linear_svm(*sample_two_classes(rng, 200, [1, 0, 0]))
    source_copy = source.copy()
    features, classes = sample_two_classes(rng, 1200, [0.3, 1, 0])
    adapted = adapt(source, features[:200], classes[:200])
    before, after = (
        np.mean(predict_classes(weights, features[200:]) == classes[200:]) for weights in (source, adapted)
    )
    assert before < 0.65 < 0.8 < after
    assert (source == source_copy).all()
    assert adapt(source, features[:5], np.ones(5))[-1] > source[-1]


def test_labels_within_the_z_score_threshold_are_dropped():
    labels = 4 + 2 * stats.zscore([-3, -0.62, -0.5, 0.5, 0.62, 3])  # the middle four are at 0.34 and 0.28
    dataset = build_binary_dataset(np.arange(7, dtype=np.float32)[:, None], [*labels, np.nan], list("abcdefg"))
    assert dict(zip(dataset.speakers, dataset.classes, strict=True)) == {"a": -1, "b": -1, "e": 1, "f": 1}
    np.testing.assert_allclose(dataset.features[:, 0], [-1.5, -1, 0.5, 1])


def test_selection_skips_redundant_noisy_and_constant_features():
    rng = np.random.default_rng(0)
    features, classes = sample_two_classes(rng, 2000, [1, 0.9, 0.8, 0, 0, 0])
    features = np.c_[features, features[:, :1] + 0.1 * features[:, 3:], np.zeros(2000)].astype(np.float32)
    selected_indices = select_features(BinaryDataset(features, classes, np.zeros(2000, str)), selected_count=3).tolist()
    assert selected_indices[0] in (0, 6, 7, 8)
    assert set(selected_indices[1:]) == {1, 2}


@pytest.mark.parametrize("capped", [False, True])
def test_both_kinds_of_adaptation_set_have_one_size(capped):
    rows_by_speaker = np.split(np.arange(200), 4)
    pairs = sample_adaptation_sets(rows_by_speaker, AdaptationSize(2, capped), draw_count=6, rng=random.Random(0))
    assert sorted(tuple(np.unique(concentrated_rows // 50)) for concentrated_rows, _ in pairs) == list(
        combinations(range(4), 2)
    )
    for concentrated_rows, dispersed_rows in pairs:
        assert (
            len(set(concentrated_rows)) == len(set(dispersed_rows)) == (2 * PAPER_TURNS_PER_SPEAKER if capped else 100)
        )
        assert len(np.unique(dispersed_rows // 50)) == 4


def test_the_proportion_test_is_half_of_chi_squared():
    two_tailed = stats.chi2_contingency([[420, 280], [455, 245]], correction=False).pvalue
    assert compute_proportion_p_value(0.6, 0.65, 700) == pytest.approx(two_tailed / 2)


@pytest.fixture(scope="module")
def context(corpora, tmp_path_factory):
    """Two halves of EmoDB as the sources, and four of RAVDESS, with their ratings reversed, as the target."""
    emodb, ravdess = read_manifests([corpora / "emodb", corpora / "ravdess"])
    halves = {"first": emodb.clips[:270:3], "second": emodb.clips[270::3]}
    sources = [replace(emodb, name=n, clips=tuple(replace(c, corpus=n) for c in clips)) for n, clips in halves.items()]
    speakers = sorted({clip.speaker for clip in ravdess.clips})[:4]
    clips = [clip for clip in ravdess.clips if clip.speaker in speakers][::3]
    target = replace(ravdess, clips=tuple(replace(c, labels=tuple(-label for label in c.labels)) for c in clips))
    options = StudyOptions(recipe=PRESETS["default"], trials=1, coarse=True)
    return StudyContext([*sources, target], options, tmp_path_factory.mktemp("steps"))


def test_the_study_answers_each_question_on_real_speech(context):
    document = run_studies(["supervised"], context)
    tables = json.loads(to_json(document))["tables"]
    answers = {(row["question"][0], row["scale"]) for row in tables["supervised_answers"]}
    assert answers == {(question, scale) for question in "abcd" for scale in ("arousal", "valence")}
    unadapted = [row["accuracy"] for row in tables["supervised_baselines"] if "unadapted" in row["system"]]
    assert np.mean([row["few speakers"] for row in tables["supervised_curves"]]) > np.mean(unadapted) + 0.1
    assert np.mean(unadapted) < 0.4
    assert to_html(document).count("<img") == 8
    assert to_json(run_studies(["supervised"], context)) == to_json(document)


def test_unsuitable_corpora_are_rejected(context):
    source, _, target = context.corpora

    def replace_target_fields(**fields):
        return [source, replace(target, clips=tuple(replace(clip, **fields) for clip in target.clips))]

    for corpora, cause in [
        ([target], "two manifests"),
        (replace_target_fields(labels=(np.nan, np.nan, 0.5)), "ratings of arousal"),
        (replace_target_fields(labels=(0.5, 0.5, 0.5)), "both low and high arousal"),
        (replace_target_fields(speaker="alice"), "3 known speakers"),
    ]:
        with pytest.raises(EvaluationError, match=cause):
            run_studies(["supervised"], replace(context, corpora=corpora))
