"""The result of scoring."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from edge_sdk.quality import QualityWarning
from edge_sdk.types import SCALES, Floats

type ScoredBy = Literal["base", "personal"]


@dataclass(frozen=True)
class Segment:
    """A speech segment: its times in seconds, and its scores from -1 to 1, where 0 is neutral.

    A value that the model cannot predict, such as a scale without training labels, is None. Equality compares times
    and predictions, and ignores the speaker and the channel.
    """

    start: float
    end: float
    valence: float | None
    arousal: float | None
    dominance: float | None
    _: KW_ONLY
    seconds: float
    """The duration of the speech. For a pooled segment, it excludes the pauses."""
    probabilities: dict[str, float] | None = field(hash=False)
    """The probability of each emotion class."""
    is_user: bool | None = field(compare=False)
    """Whether the speaker is the user, or a member of the group. None without a speaker reference."""
    scored_by: ScoredBy
    """The head that produced the scores."""
    warnings: tuple[QualityWarning, ...]
    """The properties of the audio that make the predictions less reliable."""
    channel: int | None = field(compare=False)
    """The channel index, or None for the mix."""
    speaker: str | None = field(default=None, compare=False)
    """The name of a group's member, or the label of a turn."""
    speaker_probability: float | None = field(default=None, compare=False)
    """The probability that a group's `speaker` is correct, also where that is None for a guest. None for a turn."""
    is_final: bool = True
    """False for a stream's interim reading, which later segments supersede."""
    parts: tuple[Segment, ...] = field(default=(), repr=False, compare=False)
    """For a result of `pool` or `score` that combines several segments, those segments."""
    features: Floats = field(repr=False, compare=False)
    """The encoder's feature vector. It is personal data, so keep it on the device."""
    voice: Floats | None = field(repr=False, compare=False)
    """The speaker embedding. It identifies the speaker, so keep it on the device."""
    encoder_id: str = field(repr=False, compare=False)
    """The encoder that produced `features` and `voice`. They are not valid for any other."""

    @property
    def emotion(self) -> str | None:
        """The most probable emotion class."""
        return max(self.probabilities, key=self.probabilities.__getitem__) if self.probabilities else None

    @property
    def confidence(self) -> float | None:
        """The probability of `emotion`."""
        return max(self.probabilities.values()) if self.probabilities else None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable fields. Unlike `dataclasses.asdict`, it omits `features` and `voice`."""
        names = "start", "end", *SCALES, "emotion", "confidence", "is_user", "scored_by", "channel"
        fields = {name: getattr(self, name) for name in (*names, "speaker", "speaker_probability", "is_final")}
        probabilities = self.probabilities and dict(self.probabilities)
        return fields | {"warnings": list(self.warnings), "probabilities": probabilities}
