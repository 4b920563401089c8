"""Evaluates a bundle or a recipe on unseen speakers, with the device's code and the exported heads."""

from cloud_trainer.evaluation.controls import CONTROLS, Control, personal
from cloud_trainer.evaluation.evaluator import Evaluation, Plan, Trial, cross_validate, evaluate, train_rounds
from cloud_trainer.evaluation.harness import Harness, Outcome
from cloud_trainer.evaluation.speakers import CONDITIONS, Recording, Speaker, load_speakers
from cloud_trainer.evaluation.splits import EvaluationError, Round, split_by_corpus, split_by_fold, split_officially
from cloud_trainer.evaluation.statistics import Accuracy, Estimate, summarise
from cloud_trainer.evaluation.tables import write_up

__all__ = [
    "CONDITIONS",
    "CONTROLS",
    "Accuracy",
    "Control",
    "Estimate",
    "Evaluation",
    "EvaluationError",
    "Harness",
    "Outcome",
    "Plan",
    "Recording",
    "Round",
    "Speaker",
    "Trial",
    "cross_validate",
    "evaluate",
    "load_speakers",
    "personal",
    "split_by_corpus",
    "split_by_fold",
    "split_officially",
    "summarise",
    "train_rounds",
    "write_up",
]
