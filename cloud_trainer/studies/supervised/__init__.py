"""The SVM system of Abdelwahab and Busso (2015), "Supervised domain adaptation for emotion recognition from speech"."""

from cloud_trainer.studies.supervised.study import run_supervised_study

__all__ = ["run_supervised_study"]
