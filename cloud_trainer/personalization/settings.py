"""The settings of personalization. Section numbers are those of Sridhar and Busso (2022)."""

from dataclasses import asdict, dataclass
from typing import Final, Literal, get_args

from edge_sdk.errors import VoicekinError
from edge_sdk.model.manifest import compute_content_id

type Strategy = Literal["unique", "oversampling", "weighting"]
type Scope = Literal["individual", "global"]
type Stopping = Literal["none", "development", "adaptation"]

CHOICES: Final = {
    "strategy": get_args(Strategy.__value__),
    "scope": get_args(Scope.__value__),
    "stopping": get_args(Stopping.__value__),
}
SINGLE_USER_OVERSAMPLING: Final = (
    "oversampling repeats the neighbours that users have in common, so it needs at least two users: "
    'use scope="global" with a pool of users, or strategy="unique"'
)

_RANGES: Final = {
    "neighbours": (0, 1000),
    "seconds": (1, float("inf")),
    "ratio": (1, 100),
    "steps": (0, 10_000),
    "learning_rate": (0, 1),
    "momentum": (0, 0.99),
    "seed": (0, 2**31 - 1),
}


class SettingsError(VoicekinError, ValueError):
    """The settings contradict each other, or the bundle."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How users are personalized.

    Raises:
        SettingsError: A value is out of range, or two settings contradict each other.
    """

    baseline: bool = True
    """Whether to apply speaker normalization. Without it, personalization starts from the base network."""
    neighbours: int = 5
    """With 0, the last layer is not fine-tuned."""
    seconds: float = 200.0
    """The speech sampled for each user, in equal parts from the neighbours. Infinity takes all of theirs."""
    strategy: Strategy = "unique"
    """Section 5.3. Weighting trains a whole network from scratch without speaker normalization."""
    scope: Scope = "individual"
    """An adaptation set for each user, or one for a pool of users."""
    ratio: float = 3.0
    """The weighting strategy's sample weight for the adaptation set."""
    steps: int = 10
    """Epochs of fine-tuning. One user's adaptation set is one batch, so an epoch is one step."""
    learning_rate: float = 0.0015
    momentum: float = 0.0
    stopping: Stopping = "none"
    """Keep the epoch with the least loss on this set (section 6.5), or else the last."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise SettingsError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise SettingsError(f"{name} must be between {low} and {high}, not {value}")
        if self.strategy == "oversampling" and self.scope == "individual":
            raise SettingsError(SINGLE_USER_OVERSAMPLING)
        if not self.neighbours and self.uses_pool_strategy:
            raise SettingsError(f"neighbours must be at least 1 with scope={self.scope} and strategy={self.strategy}")

    @property
    def uses_pool_strategy(self) -> bool:
        """Whether these settings need `Personalizer.pool_strategy`."""
        return (self.strategy, self.scope) != ("unique", "individual")

    @property
    def id(self) -> str:
        """A hash of all the settings, by which `batch` recognises up-to-date heads."""
        return compute_content_id(
            {name: float(value) if name in _RANGES else value for name, value in asdict(self).items()}
        )


PAPER: Final = Settings(baseline=False, steps=100, learning_rate=0.0001, momentum=0.9, stopping="development")
"""The settings of the paper's experiments (section 6)."""
