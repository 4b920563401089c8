"""Training of our own VAD and encoder, by distillation from Silero VAD, w2v-BERT and Whisper."""

from cloud_trainer.encoder.pipeline import train_encoder
from cloud_trainer.encoder.recipe import Schedule

__all__ = ["Schedule", "train_encoder"]
