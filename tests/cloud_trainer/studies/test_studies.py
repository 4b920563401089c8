import json
from dataclasses import replace

import numpy as np
import pytest

from cloud_trainer.evaluation import EvaluationError, Outcome
from cloud_trainer.evaluation.report import to_html, to_json
from cloud_trainer.metrics import compute_ccc
from cloud_trainer.studies import PAPER_STUDIES, run_studies
from cloud_trainer.studies.comparison import compute_p_values
from cloud_trainer.studies.harness import iterate_harnesses
from cloud_trainer.studies.neighbours import find_nearest_speakers
from cloud_trainer.studies.systems import GridSearchSystem, PersonalizedSystem, TrainedSystem, evaluate_system


@pytest.fixture(scope="module")
def document(small_context):
    return run_studies(list(PAPER_STUDIES), small_context)


@pytest.fixture(scope="module")
def harness(small_context):
    return next(iterate_harnesses(small_context))


def get_table(document, name):
    return {label: cells for label, *cells in next(table for table in document.tables if table.name == name).rows}


def map_clips(context, change):
    (corpus,) = context.corpora
    return replace(context, corpora=[replace(corpus, clips=tuple(map(change, corpus.clips)))])


def test_every_study_returns_a_table_of_finite_values(document):
    tables = json.loads(to_json(document))["tables"]
    assert len(tables) == len(document.tables)
    for name in PAPER_STUDIES:
        assert tables[name], name
    assert all(np.isfinite(cells[1]).all() for table in document.tables for cells in table.rows)
    # Two test speakers make one pool, so `targets` has no curve.
    assert [figure.name for figure in document.figures] == ["dropout", "seconds", "neighbours", "enrolment"]
    assert to_html(document).count("<img") == 3 * len(document.figures)


def test_the_reported_ccc_is_pooled_over_part_b(document, harness):
    clips = [clip for speaker in harness.speakers for clip, _ in speaker.test]
    expected = compute_ccc(
        evaluate_system(TrainedSystem(harness.recipe), harness).scores, [clip.labels for clip in clips]
    )
    assert {clip.part for clip in clips} == {"B"}
    assert get_table(document, "strategies")["speaker-independent"][:3] == pytest.approx(expected)
    assert expected[1] > 0.3


def test_each_baseline_is_a_distinct_network(document):
    rows = get_table(document, "baselines")
    assert {"speaker-independent", "speaker-dependent", "multi-task", "ladder"} < set(rows)
    assert len({cells[1] for cells in rows.values()}) == len(rows)


def test_weighting_runs_only_in_the_scopes_of_the_options(document):
    rows = get_table(document, "strategies")
    assert "weighting, global" in rows
    assert "weighting, individual" not in rows


def test_multi_task_weights_are_chosen_for_each_scale_on_the_development_set(harness):
    shared = replace(harness.recipe, tower_per_scale=False)
    candidates = tuple(TrainedSystem(shared, emphasis=tuple(weights)) for weights in np.eye(3).tolist())
    tuned, results = (
        evaluate_system(GridSearchSystem(candidates), harness),
        [evaluate_system(system, harness) for system in candidates],
    )
    for scale in range(3):
        best = max(results, key=lambda result: result.development[scale])
        assert np.array_equal(tuned.scores[:, scale], best.scores[:, scale])


def test_only_the_speaker_dependent_baseline_reads_a_test_speakers_labels(harness, small_context):
    test_speakers = small_context.rounds[0].test

    def negate_labels(clip):
        return replace(clip, labels=tuple(-x for x in clip.labels)) if clip.speaker in test_speakers else clip

    other, recipe = next(iterate_harnesses(map_clips(small_context, negate_labels))), harness.recipe

    def has_same_scores(system):
        return np.array_equal(evaluate_system(system, harness).scores, evaluate_system(system, other).scores)

    assert has_same_scores(TrainedSystem(recipe))
    assert has_same_scores(PersonalizedSystem())
    assert has_same_scores(PersonalizedSystem().with_changes(strategy="weighting", stopping="adaptation"))
    assert not has_same_scores(TrainedSystem(recipe, labeled_target_s=200.0))


@pytest.mark.parametrize("search_method", ["paper", "common", "random"])
def test_neighbours_are_distinct_speakers_of_the_train_set(harness, small_context, search_method):
    nearest_indices = find_nearest_speakers(harness, search_method, count=5, enrolment_s=200.0).nearest_indices
    assert set(nearest_indices) == small_context.rounds[0].test
    for indices in nearest_indices.values():
        names = {harness.candidates[index] for index in indices}
        assert len(names) == 5
        assert names <= small_context.rounds[0].train - set(harness.bundle.bank.development)


def test_agreement_is_the_recall_of_the_papers_neighbours(document, harness):
    paper, common = (
        find_nearest_speakers(harness, method, count=5, enrolment_s=200.0).nearest_indices
        for method in ("paper", "common")
    )
    expected = np.mean([np.isin(indices, common[name]) for name, indices in paper.items()])
    actual, reseeded, chance = get_table(document, "agreement")["finds of the paper's 5 closest"]
    assert (actual, chance) == pytest.approx((expected, 5 / len(harness.candidates)))
    assert reseeded > chance


def test_a_rejected_enrolment_scores_as_the_independent_network(harness):
    result = evaluate_system(PersonalizedSystem(enrolment_s=1.0), harness)
    assert result.refused.all()
    assert result.scores == pytest.approx(evaluate_system(TrainedSystem(harness.recipe), harness).scores, abs=1e-4)


def test_an_official_partition_holds_and_a_missing_scale_stays_missing(small_context):
    splits = {"emodb-03": "test", "emodb-08": "test", "emodb-09": "development"}

    def change(clip):
        return replace(clip, split=splits.get(clip.speaker, "train"), labels=(*clip.labels[:2], np.nan))

    context = map_clips(small_context, change)
    (harness,) = iterate_harnesses(context)
    assert {speaker.name for speaker in harness.speakers} == {"emodb-03", "emodb-08"}
    assert harness.bundle.bank.development == ("emodb-09",)
    for cells in get_table(run_studies(["baselines"], context), "baselines").values():
        assert np.isnan(cells[:3]).tolist() == [False, False, True]


def test_too_few_speakers_for_a_development_set_raise_an_error(small_context, small_corpus):
    clips = tuple(clip for clip in small_corpus.clips if clip.speaker in ("emodb-03", "emodb-08", "emodb-16"))
    with pytest.raises(EvaluationError, match="development set"):
        run_studies(["dependence"], replace(small_context, corpora=[replace(small_corpus, clips=clips)]))


def test_the_t_test_is_paired_and_one_tailed(harness):
    speaker, rng = harness.speakers[0], np.random.default_rng(0)
    labels = np.array([clip.labels for clip, _ in speaker.test])
    pairs = labels + rng.normal(size=(2, 2, *labels.shape)) * np.array([0.1, 0.4])[:, None, None]
    first, second = (compute_ccc(scores, labels) - compute_ccc(base, labels) for scores, base in pairs)
    expected = 0.5 - np.arctan((first + second) / abs(first - second)) / np.pi  # Student's t with one degree of freedom
    outcomes = [Outcome(speaker, seed, *pair, 0.0, rejected=False) for seed, pair in enumerate(pairs)]
    assert compute_p_values(outcomes) == pytest.approx(expected, rel=1e-3)
