"""The results of a user's methods."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

type Reason = Literal["no speech", "already counted", "another voice", "enrolment full", "unreadable"]
type HeadState = Literal["base", "personal", "other bundle", "damaged"]


@dataclass(frozen=True)
class Skipped:
    """A clip that was not enrolled, or only in part."""

    source: str | None
    """The file's path, or None for audio that is not a file."""
    reason: Reason
    message: str
    """A one-line description for the end user."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The size of the enrolment, in seconds of speech. All of it has been committed to disk."""

    seconds: float
    target_seconds: float
    segments: int
    added_seconds: float = 0.0
    """The speech that this call added."""
    skipped: tuple[Skipped, ...] = ()

    @property
    def ready(self) -> bool:
        return self.seconds >= self.target_seconds


@dataclass(frozen=True, kw_only=True)
class Status:
    """The content of a user's store, as the loaded model sees it."""

    progress: Progress
    head: HeadState
    """In any state but "personal", the base head scores."""
    head_is_stale: bool
    """True if the user has personalized, and should again: the enrolment or the model has changed since."""
    new_segments: int
    """Enrolled segments that the last uploaded profile does not describe."""
    new_seconds: float
    """Their duration. The profile changes once it reaches 100 s."""
    carried_seconds: float
    """The part of the enrolment that was mapped from another encoder. New speech replaces it."""
    corrections: int
    """The number of corrections that apply to this model's scores."""
    voice_known: bool
    """True if enough speech is enrolled for speaker verification."""
    history: int
    """The number of segments that count toward the trend."""
    excluded_seconds: float
    """Speech in the history that is attributed to other speakers."""
    other_encoder: bool
    """True if the store has an enrolment from an encoder that this model cannot map."""
    stored_at: tuple[str, ...]
    """The addresses of the servers that confirmed storing a record."""

    @property
    def personalized(self) -> bool:
        return self.head == "personal"


@dataclass(frozen=True, kw_only=True)
class Personalization:
    """A personal head that has been installed."""

    uploaded_bytes: int
    head_bytes: int
    neighbours: tuple[str, ...]
    """The pseudonyms of the training speakers that the head was fine-tuned on, nearest first."""
    newer_bundle: bool
    """True if the server has a newer model, which `User.update_model` installs."""


@dataclass(frozen=True, kw_only=True)
class ModelUpdate:
    """The result of `User.update_model`."""

    bundle_id: str
    changed: bool
    """False if the user already had this bundle."""
    folder: Path | None
    """The model's directory, for `Recognizer`. None if the model is only in memory."""
    personalization: Personalization | None
    """The head that was installed, if any."""
