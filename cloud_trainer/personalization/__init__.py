"""Fits personal heads from profiles, for the service, batch jobs and evaluation."""

from cloud_trainer.personalization.personalizer import Personalizer
from cloud_trainer.personalization.settings import PAPER, Settings, SettingsError
from cloud_trainer.personalization.weights import PersonalWeights

__all__ = ["PAPER", "PersonalWeights", "Personalizer", "Settings", "SettingsError"]
