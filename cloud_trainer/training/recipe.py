"""The training hyperparameters, and their presets."""

from dataclasses import dataclass, replace
from math import inf
from typing import Final, Literal, Self, get_args

from cloud_trainer.bundle.network import InputName
from edge_sdk.errors import VoicekinError
from export.encoder import DEFAULT_ENCODER

_RANGES: Final = {
    "versions": (1, inf),
    "dimensions": (11, inf),  # the GMMs use the first ten
    "initial_scale": (1e-6, inf),
    "dropout": (0, 0.95),
    "input_dropout": (0, 0.95),
    "learning_rate": (1e-9, 1),
    "weight_decay": (0, inf),
    "batch_size": (8, inf),  # the CCC of fewer clips is mostly noise
    "epochs": (1, inf),
    "patience": (1, inf),
    "held_out_share": (0, 0.5),
}


class RecipeError(VoicekinError, ValueError):
    """A recipe is invalid, or its training diverged."""


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """How training simulates users. Each step samples speakers, with an enrolment and clips to score for each."""

    min_steps: int = 30
    """The minimum length of an epoch, which otherwise scores as many clips as the dataset has."""
    users: int = 32
    enrolment_clips: int = 25
    personalized_share: float = 0.5
    """The fraction of users with speaker normalization. The others train the base head."""
    baseline_share: float = 1.0
    """The fraction of a user's offset from the mean of everyday speech that speaker normalization removes."""
    stranger: float = 1.0
    """Scales the speaker offsets in the gate's training, since unseen speakers vary more than training speakers."""
    moved_share: float = 0.25
    """The probability that a user's enrolment and test clips have different augmentations."""
    voice_shift: float = 0.5
    """A random offset of all of a user's coordinates, in standard deviations between speakers of everyday speech."""
    component_gain: float = 0.15
    """The input gain of the principal components, which generalize to new corpora less than the supervised axes."""
    widening: tuple[float, float, float] = (1.22, 1.45, 1.2)
    """A factor on each scale after calibration, since scores vary less in a new corpus than for held-out speakers."""
    personal_widening: float = 1.25
    """A further factor for personal heads. Normalization lowers the variance of everyday speech, which allows it."""

    def __post_init__(self) -> None:
        if (
            min(self.min_steps, self.users, self.enrolment_clips) < 1
            or min(*self.widening, self.personal_widening) <= 0
        ):
            raise RecipeError("min_steps, users, enrolment_clips, widening and personal_widening must be above 0")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    encoder: str = DEFAULT_ENCODER
    """One of `ENCODER_NAMES`, or the directory of a trained encoder."""
    versions: int = 6
    """The copies of each clip: the original, then augmented ones."""
    dimensions: int = 128
    mood_axes: bool = True
    """Whether the last dimensions are supervised axes (regressions to the labels) and not principal components."""
    reads: InputName = "coordinates"
    """The head's input: the projected or the standardised features."""
    stretch_labels: bool = True
    """Whether to harmonize the variance and the emotion means of the corpora's labels."""

    units: tuple[int, ...] = (256,)
    tower_per_scale: bool = False
    batch_norm: bool = False
    initial_scale: float = 1.0
    """A factor on the initial weights. With batch normalization, a smaller one raises the effective learning rate."""
    dropout: float = 0.3
    input_dropout: float = 0.3

    simulation: Simulation | None = Simulation()
    """With None, an epoch is a pass over the original clips, with no speaker normalization or output scaling."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """AdamW has a one-cycle schedule. SGD has a constant rate, with momentum 0.9."""
    learning_rate: float = 1e-3
    weight_decay: float = 0.1
    batch_size: int = 256
    epochs: int = 18
    patience: int = 10
    """Epochs without a better loss on the held-out speakers, after which training stops."""
    held_out_share: float = 0.05
    """The fraction of speakers for early stopping and calibration, if the manifests have no development split."""

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise RecipeError(f"{name} must be between {low} and {high}, not {value}")
        if min(self.units, default=0) < 1:
            raise RecipeError(f"units must have at least one layer, each of at least one unit, not {self.units}")
        for name, choices in (("reads", get_args(InputName.__value__)), ("optimizer", ("adamw", "sgd"))):
            if getattr(self, name) not in choices:
                raise RecipeError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.simulation and self.reads != "coordinates":
            raise RecipeError("reads='standardised' needs simulation=None, since a profile holds only coordinates")

    def with_adamw(self) -> Self:
        """Return this recipe with AdamW in place of SGD, at rates that suit the paper's network."""
        if self.optimizer == "adamw":
            return self
        return replace(self, optimizer="adamw", learning_rate=0.01, weight_decay=0.01, initial_scale=1.0)


PRESETS: Final = {
    "default": Recipe(),
    "paper": Recipe(
        encoder="compare",
        versions=1,
        mood_axes=False,
        reads="standardised",
        stretch_labels=False,
        units=(512,) * 4,
        tower_per_scale=True,
        batch_norm=True,
        initial_scale=0.1,  # not stated in the paper. With 1, its learning rate is too low for this much dropout
        dropout=0.7,
        input_dropout=0.0,
        simulation=None,
        optimizer="sgd",
        learning_rate=1e-3,
        weight_decay=0.0,
        epochs=200,
        patience=200,  # under SGD the held-out loss is noisy, so all epochs are run and the best is kept
        held_out_share=0.1,
    ),
}
