"""Tables of the mean scores, and the report's summary. A high CCC can hide an offset of neutral speech."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import numpy as np

from cloud_trainer.corpora.emotions import NEUTRAL, get_emotion_label
from cloud_trainer.evaluation.evaluator import PERSONAL, Evaluation
from cloud_trainer.evaluation.harness import Outcome
from cloud_trainer.evaluation.prediction_tables import compute_recalls
from cloud_trainer.evaluation.report import Column, Rows, Table
from cloud_trainer.evaluation.statistics import Accuracy, compute_mean
from cloud_trainer.evaluation.unlabelled import UnlabelledScores
from edge_sdk.types import SCALES, Floats

_STRONG_VALENCE: Final = 0.5


def build_mean_score_table(outcomes: Sequence[Outcome]) -> Table:
    rows: Rows = [
        (corpus, emotion, len(scores), *np.mean(scores, axis=0).ravel().tolist())
        for (corpus, emotion), scores in sorted(_group_scores_by_emotion(outcomes).items())
    ]
    scales = (Column(f"{scale} {system}", "+.2f") for system in ("personal", "base") for scale in SCALES)
    columns = Column("corpus"), Column("emotion"), Column("clips", "d"), *scales
    return Table("moods", "Mean scores by emotion", columns, rows)


def build_unlabelled_table(results: Sequence[UnlabelledScores]) -> Table:
    if len(sources := [each for each in results if not each.is_personal]) > 1:
        sizes = [len(each.scores) for each in sources]
        neutral_fraction = float(np.average([each.neutral_fraction for each in sources], weights=sizes))
        scores = np.concatenate([each.scores for each in sources])
        results = [UnlabelledScores("all", scores, neutral_fraction, is_personal=False), *results]
    rows: Rows = [
        (
            each.name,
            "personal" if each.is_personal else "base",
            len(each.scores),
            *each.scores.mean(axis=0).tolist(),
            float(np.mean(np.abs(each.scores[:, 0]) > _STRONG_VALENCE)),
            each.neutral_fraction,
        )
        for each in results
    ]
    columns = [Column("speech"), Column("system"), Column("clips", "d"), *(Column(scale, "+.2f") for scale in SCALES)]
    columns += Column("strong valence", ".0%"), Column("neutral", ".1%", "called neutral")
    note = (
        "Each mean should be near 0. A personal row is a speaker who enrolled 200 s, on their remaining clips. "
        f"Strong valence has a magnitude above {_STRONG_VALENCE}."
    )
    return Table("zero", "Mean scores of unlabelled speech", columns, rows, note=note)


def build_sounds_table(sounds: Mapping[str, Sequence[bool]]) -> Table:
    rows: Rows = [(category, len(detections), float(np.mean(detections))) for category, detections in sounds.items()]
    columns = Column("sound"), Column("recordings", "d"), Column("scored", ".1%")
    return Table("sounds", "Non-speech sounds", columns, rows, note="A recording is scored if any part of it is.")


def build_summary(evaluation: Evaluation, accuracy: Accuracy) -> tuple[str, str, str]:
    """Return three sentences: on the accuracy, the gain from personalization, and the offset of neutral speech."""
    bias = f"{_join_phrases(list(_describe_bias(evaluation))).capitalize()}."
    if not (rated := [index for index, ccc in enumerate(accuracy.ccc) if not np.isnan(ccc.value)]):
        recall = compute_mean(compute_recalls([clip for each in evaluation.predictions for clip in each.clips]))
        result = "No clip has one of the model's emotions." if np.isnan(recall) else f"Mean recall is {recall:.0%}."
        return "The clips have emotion labels and no ratings, so there is no CCC.", result, bias
    values = [f"{accuracy.ccc[index].value:.2f} in {SCALES[index]}" for index in rated]
    gains = [f"{SCALES[i]} by {accuracy.gain[i].value:+.2f} (r {accuracy.r_gain[i].value:+.2f})" for i in rated]
    return (
        f"The CCC of personal scores, where 1 is perfect and 0 is chance, is {_join_phrases(values)}.",
        f"Personalizing on an everyday enrolment changed {_join_phrases(gains)}.",
        bias,
    )


def _describe_bias(evaluation: Evaluation) -> Iterator[str]:
    groups = _group_scores_by_emotion(evaluation.systems[PERSONAL])
    if everyday := [each.scores for each in evaluation.unlabelled if not each.is_personal]:
        yield f"everyday speech, which should score 0, averages {np.concatenate(everyday)[:, 0].mean():+.2f} in valence"
    elif neutral := [pair for (_, emotion), pairs in groups.items() if emotion == NEUTRAL for pair in pairs]:
        yield f"neutral clips, which should score 0, average {np.mean(neutral, axis=0)[0, 0]:+.2f} in valence"
    else:
        yield "the zero was not checked, since no clip is neutral or unlabelled"
    if evaluation.sounds:
        yield f"{np.concatenate(list(evaluation.sounds.values())).mean():.0%} of non-speech sounds get a score"


def _group_scores_by_emotion(outcomes: Sequence[Outcome]) -> dict[tuple[str, str], list[tuple[Floats, Floats]]]:
    """Return the personal and base scores by corpus and emotion. Neutral clips are also grouped by sex."""
    groups = defaultdict(list)
    for outcome in outcomes:
        for (clip, utterance), *scores in zip(outcome.speaker.test, outcome.scores, outcome.base_scores, strict=True):
            if (emotion := get_emotion_label(clip) or clip.emotion) and utterance.has_speech:
                for name in (emotion, f"{emotion}, {clip.sex}") if emotion == NEUTRAL and clip.sex else (emotion,):
                    groups[clip.corpus, name].append((scores[0], scores[1]))
    return groups


def _join_phrases(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))
