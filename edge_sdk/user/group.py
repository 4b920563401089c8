"""A group of users: open-set speaker identification, and scoring with the identified member's head."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from datetime import datetime
from functools import partial
from types import MappingProxyType

import numpy as np

from edge_sdk.audio import Audio, ChannelChoice
from edge_sdk.errors import EnrolmentError, ModelError
from edge_sdk.model import DeviceModel
from edge_sdk.pipeline import EncodedSegment
from edge_sdk.scorer import HeadOutput, Scorer
from edge_sdk.segment import Segment
from edge_sdk.stream import Stream
from edge_sdk.turns import Turns
from edge_sdk.types import Floats
from edge_sdk.user.recording import Recording
from edge_sdk.user.results import Progress
from edge_sdk.user.user import User


class Group(Scorer):
    """Users who share a microphone, created by `Recognizer.create_group`. The encoder runs once for all of them.

    A member's segment gets their head and corrections, and is stored for that member alone. A guest's segment gets the
    base head, and is not stored. The group has no state of its own.
    """

    def __init__(self, model: DeviceModel, members: Mapping[str, User]) -> None:
        super().__init__(model)
        if not isinstance(members, Mapping):
            raise EnrolmentError(f"members must be a mapping of names to users, not {type(members).__name__}")
        for name, user in members.items():
            if not isinstance(name, str) or not name.strip():
                raise EnrolmentError(f"a member's name must be a non-empty string, not {name!r:.80}")
            if not isinstance(user, User):
                raise EnrolmentError(f"member {name!r} must be a User from Recognizer.user, not {type(user).__name__}")
        self.members = MappingProxyType(dict(members))
        if not self.members:
            raise EnrolmentError("a group needs at least one member")
        if not any("voice" in outputs for outputs in model.manifest.outputs.values()):
            raise ModelError("a group needs speaker embeddings, which this model lacks: use a newer model")
        self._check_encoders()
        names_by_directory: dict[object, str] = {}
        for name, user in self.members.items():
            if (first_name := names_by_directory.setdefault(user.folder.resolve(), name)) != name:
                raise EnrolmentError(f"members {first_name!r} and {name!r} are the same user, {user.folder}")
            if not user.status().voice_known:
                min_s = model.manifest.speaker_verification.min_reference_s
                raise EnrolmentError(
                    f"member {name!r} cannot be identified: enrol at least {min_s:g} s of their speech"
                )

    def predict(
        self,
        audio: Audio,
        *,
        sample_rate: int | None = None,
        channel: ChannelChoice = None,
        turns: Turns | None = None,
        at: datetime | None = None,
        keep_date: bool = False,
    ) -> list[Segment]:
        """Score as `User.predict` does, and set each segment's `speaker` and `speaker_probability`.

        A label in `turns` replaces identification: it selects the member with that name, and any other is a guest.
        """
        return list(
            self.iter_predict(audio, sample_rate=sample_rate, channel=channel, turns=turns, at=at, keep_date=keep_date)
        )

    def iter_predict(
        self,
        audio: Audio,
        *,
        sample_rate: int | None = None,
        channel: ChannelChoice = None,
        turns: Turns | None = None,
        at: datetime | None = None,
        keep_date: bool = False,
    ) -> Iterator[Segment]:
        """Yield the segments of `predict` while the audio is read. The arguments are those of `User.iter_predict`."""
        with ExitStack() as stack:
            recordings = {
                name: stack.enter_context(closing(user._open_recording(at=at, keep_date=keep_date, live=False)))
                for name, user in self.members.items()
                if user._keeps_history
            }
            for encoded in self._encode(audio, sample_rate, channel, turns):
                yield self._score_and_store(recordings, encoded)

    def score(
        self, audio: Audio, *, sample_rate: int | None = None, channel: ChannelChoice = None, at: datetime | None = None
    ) -> Segment | None:
        """Score as `User.score` does. The speaker is identified from the whole utterance."""
        return self.pool(self.predict(audio, sample_rate=sample_rate, channel=channel, at=at))

    def stream(
        self,
        *,
        sample_rate: int,
        channels: int | None = None,
        channel: ChannelChoice = None,
        interim_interval_s: float | None = None,
        enroll: bool = False,
        on_progress: Callable[[str, Progress], object] | None = None,
    ) -> Stream:
        """Open a stream as `User.stream` does.

        Args:
            enroll: Also enrol each final segment for the member who is identified as its speaker.
            on_progress: Is called with that member's name and their progress.
        """
        recordings = {
            name: user._open_recording(
                live=True, enroll=enroll, on_progress=partial(on_progress, name) if on_progress else None
            )
            for name, user in self.members.items()
        }
        return self._open_stream(
            partial(self._score_and_store, recordings),
            sample_rate=sample_rate,
            channels=channels,
            channel=channel,
            interim_interval_s=interim_interval_s,
        )

    def sounds_upset(self, segment: Segment) -> bool | None:
        """Return `User.sounds_upset` for the segment's speaker, or None for a guest."""
        member = None if segment.speaker is None else self.members.get(segment.speaker)
        return member.sounds_upset(segment) if member else None

    def _score_and_store(self, recordings: Mapping[str, Recording], encoded: EncodedSegment) -> Segment:
        segment = self._score_segment(encoded)
        if segment.speaker is not None and segment.speaker in recordings:
            recordings[segment.speaker].add(encoded, segment)
        return segment

    def _run_head_for_turn(
        self, features: Floats, speaker_embedding: Floats | None, duration_s: float, turn_label: str | None
    ) -> HeadOutput:
        self._check_encoders()  # `update_model` can replace a member's model at any time
        identification = self._identify_speaker(speaker_embedding, duration_s)  # also reloads the members' state
        speaker, probability = identification if turn_label is None else (turn_label, None)
        if speaker is not None and speaker in self.members:
            output = self.members[speaker]._run_personal_head(features)
        else:
            output = self._run_head(features, speaker_embedding, duration_s)._replace(is_user=False)
        return output._replace(speaker=speaker, speaker_probability=probability)

    def _identify_speaker(self, speaker_embedding: Floats | None, duration_s: float) -> tuple[str | None, float]:
        """Return the most probable of a guest (None) and the members, with its posterior probability."""
        config = self.model.manifest.diarization
        logits: dict[str | None, float] = {None: 0.0}
        for name, user in self.members.items():
            if (similarity := user._compute_similarity(speaker_embedding, duration_s)) is not None:
                logits[name] = config.identification_scale * (similarity - config.identification_threshold)
        speaker = max(logits, key=logits.__getitem__)
        return speaker, float(1 / np.exp(np.subtract(list(logits.values()), logits[speaker])).sum())

    def _check_encoders(self) -> None:
        for name, user in self.members.items():
            if user.model.manifest.encoder_id != self.model.manifest.encoder_id:
                raise ModelError(f"member {name!r} uses another encoder: open all members with the group's recognizer")
