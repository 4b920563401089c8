"""The teacher: an ensemble of emotion heads and a speaker head on w2v-BERT and Whisper, and its training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import torch
from torch import Tensor, nn
from torch.nn import functional

from cloud_trainer.encoder.dataset import NO_EMOTION, Crops, TrainingSet
from cloud_trainer.encoder.pretrained import Backbone
from cloud_trainer.encoder.spectra import FRAMES_PER_SECOND
from cloud_trainer.encoder.stage import RunContext, Stage, autocast, run_stage, save_checkpoint
from cloud_trainer.encoder.teacher_heads import (
    SCALE_COUNT,
    EmotionOutput,
    FineTunedHead,
    FineTuningConfig,
    RidgeConfig,
    RidgeHead,
    SpeakerClassifier,
    SpeakerHead,
)

W2V_BERT: Final = "w2v-bert"
WHISPER: Final = "whisper-small"

_FRAME_COUNTS: Final = (96, 160, 224, 160, 320, 224)
_MAX_CROPS_PER_BATCH: Final = 768


def get_crop_count(seconds: float, frame_count: int) -> int:
    """Return how many crops of `frame_count` frames make a batch of about `seconds`."""
    return min(max(round(seconds * FRAMES_PER_SECOND / frame_count), 4), _MAX_CROPS_PER_BATCH)


@dataclass(frozen=True)
class Teacher:
    backbones: Mapping[str, Backbone]
    emotion_heads: Sequence[RidgeHead | FineTunedHead]
    speaker_head: SpeakerHead

    def predict(self, power: Tensor) -> tuple[list[EmotionOutput], Tensor]:
        """Return each emotion head's output, and the speaker embeddings. The frozen layers run once."""
        depths = dict.fromkeys(self.backbones, 0) | {W2V_BERT: self.speaker_head.frozen_depth}
        for head in self.emotion_heads:
            depths[head.config.backbone] = max(depths[head.config.backbone], head.frozen_depth)
        with torch.no_grad(), autocast(power.device):
            layers = {name: self.backbones[name](power, depth) for name, depth in depths.items()}
            emotions = [head(layers[head.config.backbone]) for head in self.emotion_heads]
            return emotions, self.speaker_head(layers[W2V_BERT])


def average_outputs(members: Sequence[EmotionOutput]) -> Tensor:
    """Return the ensemble's scores, and its logits centred on 0."""
    scores, logits = torch.stack([member.outputs for member in members]).mean(0).tensor_split([SCALE_COUNT], 1)
    return torch.cat([scores, logits - logits.mean(1, keepdim=True)], 1)


@dataclass(frozen=True)
class TeacherTrainer:
    backbones: Mapping[str, Backbone]
    data: TrainingSet
    steps: int
    seconds_per_step: float
    context: RunContext

    def train_emotion_head(self, config: RidgeConfig | FineTuningConfig, name: str) -> RidgeHead | FineTunedHead:
        self.context.seed_step(name)
        backbone = self.backbones[config.backbone]
        if isinstance(config, RidgeConfig):
            return self._fit_ridge(RidgeHead(config, backbone).to(self.data.device), name)
        return self._fine_tune(FineTunedHead(config, backbone).to(self.data.device), name)

    def train_speaker_head(self, frozen_depth: int) -> SpeakerHead:
        stage = Stage("Speaker teacher", 2 * self.steps)
        self.context.seed_step(stage.name)
        head = SpeakerHead(self.backbones[W2V_BERT], frozen_depth)
        classifier = SpeakerClassifier(self.data.speaker_class_count)
        model = nn.ModuleList([head, classifier]).to(self.data.device)

        def compute_loss(step: int) -> Tensor:
            crops, layers = self.sample_layers(W2V_BERT, frozen_depth, step, 0.35, strength=0.9, batch_factor=2)
            with autocast(self.data.device):
                losses: Tensor = classifier(head(layers), self.data.get_speaker_classes(crops))
            return losses.mean()

        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
        run_stage(stage, model, {optimizer: 2e-3}, compute_loss, self.context)
        return head

    def sample_layers(
        self, backbone: str, depth: int, step: int, labelled_fraction: float, strength: float, batch_factor: int = 1
    ) -> tuple[Crops, list[Tensor]]:
        """Sample a batch, and return it with the frozen layers' outputs."""
        frame_count = _FRAME_COUNTS[step % len(_FRAME_COUNTS)]
        count = get_crop_count(batch_factor * self.seconds_per_step, frame_count)
        crops = self.data.sample_speech(count, frame_count, labelled_fraction=labelled_fraction, strength=strength)
        power = self.data.render_power(crops, frame_count, augmented_fraction=0.65)
        with torch.no_grad(), autocast(self.data.device):
            return crops, self.backbones[backbone](power, depth)

    def _fit_ridge(self, head: RidgeHead, name: str) -> RidgeHead:
        if (path := self.context.get_checkpoint_path(name)).exists():
            head.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
            return head
        batches, batch_count = [], self.steps // 8 + 2
        for step in range(batch_count):
            crops, layers = self.sample_layers(head.config.backbone, head.frozen_depth, step, 0.75, 0.5, batch_factor=4)
            batches.append((head.pool_layers(layers), crops.utterance))
            self.context.report_progress(name, step + 1, batch_count)
        pooled, rows = (torch.cat(parts) for parts in zip(*batches, strict=True))
        head.fit(pooled, self.data.labels[rows], self.data.emotion[rows], self.data.speaker[rows])
        save_checkpoint(head.state_dict(), path)
        return head

    def _fine_tune(self, head: FineTunedHead, name: str) -> FineTunedHead:
        """Unlabelled speech is not trained toward neutral: the network would learn to identify the corpus instead."""
        scale_weights = torch.tensor([2.0, 1.0, 1.0], device=self.data.device)

        def compute_loss(step: int) -> Tensor:
            crops, layers = self.sample_layers(head.config.backbone, head.frozen_depth, step, 1.0, strength=0.6)
            with autocast(self.data.device):
                scores, logits = head(layers).outputs.tensor_split([SCALE_COUNT], 1)
            labels, emotions = self.data.labels[crops.utterance], self.data.emotion[crops.utterance]
            regression = ((scores - labels.nan_to_num()) * labels.isfinite()).square() @ scale_weights
            classification = functional.cross_entropy(
                logits, emotions, ignore_index=NO_EMOTION, label_smoothing=0.1, reduction="none"
            )
            loss: Tensor = (regression + 0.5 * classification).mean()
            return loss

        new_parameters = [*head.frame_head.parameters(), *head.output.parameters()]
        learning_rates: dict[torch.optim.Optimizer, float] = {
            torch.optim.AdamW(new_parameters, betas=(0.9, 0.98), weight_decay=0.1, fused=True): 1e-3,
            torch.optim.AdamW(head.layers.parameters(), betas=(0.9, 0.98), fused=True): head.config.learning_rate,
        }
        run_stage(Stage(name, self.steps, decay_fraction=0.8), head, learning_rates, compute_loss, self.context)
        return head
