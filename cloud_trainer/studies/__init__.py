"""The papers' experiments, defined as grids of settings over the shared training and evaluation pipeline."""

from cloud_trainer.studies.context import StudyContext, StudyOptions
from cloud_trainer.studies.registry import PAPER_STUDIES, STUDIES, Study, run_studies

__all__ = ["PAPER_STUDIES", "STUDIES", "Study", "StudyContext", "StudyOptions", "run_studies"]
