"""The hyperparameters of `voicekin-cloud encoder`, and the pretrained checkpoints that it starts from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from safetensors import safe_open

from cloud_trainer.encoder.pretrained import Weights
from cloud_trainer.encoder.teacher import W2V_BERT, WHISPER
from cloud_trainer.encoder.teacher_heads import FineTuningConfig, RidgeConfig
from export.pretrained import WHISPER_BASE, WHISPER_SMALL, DownloadCallback, HubCheckpoint

STUDENT_BACKBONE: Final = "whisper-base"
CHECKPOINTS: Final = {
    W2V_BERT: HubCheckpoint(
        "facebook/w2v-bert-2.0",
        "eb890c9660ed6e3414b6812e27257b8ce5454365d5490d3ad581ea60b93be043",
        "da985ba0987f70aaeb84a80f2851cfac8c697a7b",
    ),
    WHISPER: WHISPER_SMALL,
    STUDENT_BACKBONE: WHISPER_BASE,
}
_MAX_DEPTH: Final = 12

type StudentKind = Literal["compact", "whisper"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The design and the length of each stage. The defaults are sized for a CPU."""

    student: StudentKind = "whisper"
    """`compact` is trained from scratch, and `whisper` starts from the first three layers of Whisper-base."""
    emotion_heads: tuple[RidgeConfig | FineTuningConfig, ...] = (
        RidgeConfig(WHISPER, (4, 6), ridge=3.0, nuisance_weight=0.2),
        RidgeConfig(W2V_BERT, (5, 6), ridge=3.0, nuisance_weight=0.2),
    )
    speaker_depth: int = 4
    """The number of w2v-BERT's layers that the teacher's speaker head takes as input."""
    detector_steps: int = 4200
    """The VAD's steps. With 0, the packaged VAD is kept."""
    tuning_steps: int = 400
    """The steps of each fine-tuned head of the teacher. They also scale the data of its other heads."""
    labelling_cycles: int = 50
    """The teacher labels twelve batches per cycle."""
    distilling_steps: int = 3000
    gate_steps: int = 400
    """The speech classifier's steps."""
    seconds_per_step: int = 90
    """The speech in one batch of distillation. The other stages' batches are in proportion."""


GPU_SCHEDULE: Final = Schedule(
    emotion_heads=(
        RidgeConfig(WHISPER, (4, 6, 8), ridge=3.0, nuisance_weight=0.2),
        RidgeConfig(W2V_BERT, (6, 9), ridge=3.0, nuisance_weight=0.2),
        FineTuningConfig(WHISPER, (5, 7, 9), frozen_depth=2, learning_rate=6e-5),
        FineTuningConfig(W2V_BERT, (6, 8), frozen_depth=2, learning_rate=6e-5),
    ),
    speaker_depth=6,
    tuning_steps=640,
    labelling_cycles=100,
    distilling_steps=16_000,
    seconds_per_step=900,
)


def load_weights(name: str, directory: Path | None = None, on_download: DownloadCallback | None = None) -> Weights:
    """Return the lower encoder layers of one of `CHECKPOINTS`, from `directory` or else from the hub."""
    unused = ("model.decoder.", *(f"encoder.layers.{index}." for index in range(_MAX_DEPTH, 24)))
    with safe_open(CHECKPOINTS[name].fetch_weights(directory, on_download), "pt") as file:
        return {key: file.get_tensor(key) for key in file.keys() if not key.startswith(unused)}  # noqa: SIM118
