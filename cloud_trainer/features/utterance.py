"""The front end's output for one clip."""

from dataclasses import dataclass

from edge_sdk.model import pool_features
from edge_sdk.types import Floats


@dataclass(frozen=True, eq=False, slots=True)
class Utterance:
    features: Floats
    """One row for each segment, and no rows if the clip has no speech."""
    seconds: Floats
    """The duration of each segment."""
    duration: float
    """The duration of the clip in seconds, including silence."""
    speaker_embeddings: Floats | None = None
    """One row for each segment. None without speech, or if the encoder has no such output."""

    @property
    def has_speech(self) -> bool:
        return len(self.seconds) > 0

    @property
    def speech_s(self) -> float:
        return float(self.seconds.sum())

    @property
    def pooled(self) -> Floats:
        """The duration-weighted mean of `features`, which is what the SDK's `score` passes to the head."""
        return self.features[0] if len(self.seconds) == 1 else pool_features(self.features, self.seconds)
