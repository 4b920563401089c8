"""`User`: scoring with a personal head, and the methods that build, correct and erase a user's data."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Final

import numpy as np

from edge_sdk import DEFAULT_MODEL
from edge_sdk.audio import Audio, ChannelChoice, iter_clips, read_tracks, should_split_channels
from edge_sdk.errors import AudioError, EnrolmentError
from edge_sdk.model import MIN_SEGMENTS, DeviceModel, Profile, check_writable, save_model_directory
from edge_sdk.pipeline import EncodedSegment, encode_segments
from edge_sdk.scorer import HeadOutput, Scorer
from edge_sdk.segment import Segment
from edge_sdk.stream import Stream
from edge_sdk.summary import Summary
from edge_sdk.turns import Turns
from edge_sdk.types import Floats
from edge_sdk.user import erasure, uploads
from edge_sdk.user.attribution import label_segments
from edge_sdk.user.corrections import add_correction, load_corrections, undo_corrections
from edge_sdk.user.credentials import load_credentials
from edge_sdk.user.enroller import Enroller
from edge_sdk.user.enrolment import sum_durations
from edge_sdk.user.history import HistoryEntry, find_segments_by_audio, find_segments_by_day
from edge_sdk.user.migrations import migrate_legacy_files
from edge_sdk.user.recording import Recording
from edge_sdk.user.records import StoredSegment, hash_features, identify_segments
from edge_sdk.user.results import ModelUpdate, Personalization, Progress, Status
from edge_sdk.user.speaker_verification import CONTEXT_SEGMENTS
from edge_sdk.user.state import UserState
from edge_sdk.user.store import UserStore, WriteLease
from edge_sdk.user.trend import Period, compute_trend, derive_history

if TYPE_CHECKING:
    from edge_sdk.cloud import CloudClient

_UNKNOWN_CHANNEL: Final = "only a known voice can be selected among several channels: enrol from the user's channel"


class User(Scorer):
    """One person, opened by `Recognizer.user`. Threads and processes may share the user's directory."""

    def __init__(
        self, model: DeviceModel, folder: str | os.PathLike[str], *, rolling: bool = False, history: bool = False
    ) -> None:
        super().__init__(model)
        self._store, self._rolling, self._keeps_history = UserStore(folder), rolling, history
        self._state = UserState(model, self._store)
        if migrate_legacy_files(self._store):
            derive_history(self._state)  # stores the past scores, while the model that can compute them is loaded

    @property
    def folder(self) -> Path:
        """The directory of this user's database."""
        return self._store.directory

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
        """Score as `Recognizer.predict` does, with the user's head and corrections. Other speakers get the base head.

        Args:
            at: When the recording began, for the history. The default is now. If the history already has these
                samples, they move to this time.
            keep_date: Do not move them. Use it when `at` is a guess, such as a file's modification time.

        Raises:
            AudioError: The audio cannot be read, or lacks `channel`.
            EnrolmentError: The user was forgotten during the call.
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
        """Yield the segments of `predict`, eight behind the reading. All are in the history once iteration ends."""
        recording = self._open_recording(at=at, live=False, keep_date=keep_date)
        return _score_recording(self._state, self._encode(audio, sample_rate, channel, turns), recording)

    def score(
        self, audio: Audio, *, sample_rate: int | None = None, channel: ChannelChoice = None, at: datetime | None = None
    ) -> Segment | None:
        """Score as `Recognizer.score` does. The history gets the utterance's segments, as it does from `predict`."""
        return self.pool(self.predict(audio, sample_rate=sample_rate, channel=channel, at=at))

    def stream(
        self,
        *,
        sample_rate: int,
        channels: int | None = None,
        channel: ChannelChoice = None,
        interim_interval_s: float | None = None,
        enroll: bool = False,
        vouch: bool = False,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Stream:
        """Open a stream as `Recognizer.stream` does. If the user is forgotten, it still scores, and stores nothing.

        Args:
            enroll: Also enrol each final segment.
            vouch: Enrol without speaker verification, as in `enroll`.
            on_progress: Is called for each segment that the stream tries to enrol.

        Raises:
            AudioError: An argument is outside its limits.
            EnrolmentError: The stream would enrol from several channels without speaker verification.
        """
        state, context = self._state, deque[EncodedSegment](maxlen=CONTEXT_SEGMENTS)

        def check_channel_selectable() -> None:
            if vouch or not ((evidence := state.refresh_for_scoring()) and evidence.reference):
                raise EnrolmentError(_UNKNOWN_CHANNEL)

        def check_segment(encoded: EncodedSegment) -> None:
            if channel is None and encoded.channel is not None:
                check_channel_selectable()

        def score_segment(encoded: EncodedSegment) -> Segment:
            segment = state.score_in_context([*context, encoded], len(context))
            context.append(encoded)
            recording.add(encoded, segment)
            return segment

        if enroll and should_split_channels(channel):
            check_channel_selectable()
        stream = copy(self)._open_stream(  # the copy keeps this model for interim segments, after `update_model` too
            score_segment,
            sample_rate=sample_rate,
            channels=channels,
            channel=channel,
            interim_interval_s=interim_interval_s,
        )
        recording = self._open_recording(
            live=True, enroll=enroll, vouch=vouch, on_progress=on_progress, check_segment=check_segment
        )
        return stream

    def enroll(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int | None = None,
        channel: ChannelChoice = None,
        vouch: bool = False,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Progress:
        """Add this user's speech to the enrolment.

        The first seconds ever enrolled define the speaker reference, so they must be the user's alone. After them,
        other speakers are rejected.

        Args:
            audio: One clip in any form that `predict` takes, a directory, or a list of either.
            sample_rate: As for `predict`.
            channel: As for `predict`.
            vouch: Skip speaker verification, as for a new microphone. It also works on a full enrolment.
            on_progress: Is called after each clip has been committed.

        Returns:
            The progress, with the reason for each clip that did not count in full.

        Raises:
            AudioError: A single clip cannot be read, or is a call in which the user cannot be identified yet. Among
                several clips this is reported in `.skipped` instead.
            EnrolmentError: The store cannot be written, or the user was forgotten during the call.
        """
        state = self._state

        def encode_clip(clip: Audio) -> Iterator[EncodedSegment]:
            tracks = read_tracks(clip, sample_rate=sample_rate, channel=channel)
            first = list(islice(tracks, 1))  # opens the file, so that a full enrolment also reports a bad one
            return encode_segments(state.model, chain(first, tracks))

        clips = iter(iter_clips(audio))
        first_clips = list(islice(clips, 1))
        jobs = (
            (str(clip) if isinstance(clip, str | os.PathLike) else None, partial(encode_clip, clip))
            for clip in chain(first_clips, clips)
        )
        enroller = Enroller(state, WriteLease(self._store), rolling=self._rolling, vouch=vouch)
        return enroller.add_clips(jobs, on_progress, skip_unreadable=not any(clip is audio for clip in first_clips))

    def reset_enrolment(self) -> None:
        """Erase the enrolment and the speaker reference. The history stays, and the next enrolment re-attributes it."""
        erasure.reset_enrolment(self._store)

    def attribute_segments(self, segments: Iterable[Segment | StoredSegment], *, is_user: bool) -> None:
        """Label `segments` as the user's or as another speaker's. Similar speech, past and future, follows the label.

        Args:
            segments: Results of scoring with any model, or of `find_segments`.
            is_user: If False, the segments also leave the enrolment, and their corrections no longer apply.

        Raises:
            EnrolmentError: The store cannot be written.
        """
        if not isinstance(is_user, bool | np.bool_):
            raise TypeError(f"is_user must be True or False, not {is_user!r}")
        if identities := identify_segments(segments):
            label_segments(self._store, identities, is_user=bool(is_user))

    def remove_segments(self, segments: Iterable[Segment | StoredSegment]) -> int:
        """Erase `segments` from the history, the enrolment, the labels and the corrections, in one transaction.

        Args:
            segments: Results of scoring with any model, or of `find_segments`.

        Returns:
            How many of them were stored.
        """
        return erasure.remove_segments(self._store, identify_segments(segments))

    def find_segments(
        self, source: Audio | date, *, sample_rate: int | None = None, channel: ChannelChoice = None
    ) -> list[StoredSegment]:
        """Identify past speech for `attribute_segments` or `remove_segments`. It stores nothing.

        Args:
            source: A day of the history, or audio. Audio also matches what an older model stored of it, and lossy
                copies of it in the history.
            sample_rate: As for `predict`.
            channel: As for `predict`.

        Raises:
            AudioError: The audio cannot be read, or lacks `channel`.
        """
        if isinstance(source, date):
            return find_segments_by_day(self._store, source)
        encoder_id, now = self.model.manifest.encoder_id, datetime.now()
        entries = [HistoryEntry.from_encoded(each, now, None) for each in self._encode(source, sample_rate, channel)]
        segments = [StoredSegment(each.hash, encoder_id, each.duration_s, each.embedding) for each in entries]
        return list({each.hash: each for each in find_segments_by_audio(self._store, entries) + segments}.values())

    def personalize(self, cloud: CloudClient, *, early: bool = False, store: bool = False) -> Personalization:
        """Upload the profile, and install the head that the server returns. After any failure, the old head stays.

        Args:
            cloud: The client of a server that has this model's bundle.
            early: Accept an enrolment of under 200 s, with at least five segments.
            store: Let the server keep the profile and refit it for later bundles. Otherwise it keeps nothing.

        Raises:
            EnrolmentError: Too little speech is enrolled.
            CloudError: The server cannot be reached, or rejected the call.
            ModelError: The returned head is corrupt, or was made for another bundle.
        """
        return uploads.personalize(self._state, cloud, early=early, store_record=store)

    def prepare_profile(self, *, early: bool = False) -> Profile:
        """Return the profile that `personalize` would upload, and record it as uploaded.

        Raises:
            EnrolmentError: Too little speech is enrolled.
        """
        return uploads.prepare_profile(self._state, early=early)

    def fetch_head(self, cloud: CloudClient) -> Personalization:
        """Install the newest head that the server has made from the stored record. No profile is uploaded.

        Raises:
            EnrolmentError: This user has no stored record.
            CloudError: The server cannot be reached, or rejected the call.
            ModelError: The returned head is corrupt, or was made for another bundle.
        """
        return uploads.fetch_head(self._state, cloud)

    def update_model(self, cloud: CloudClient, folder: str | os.PathLike[str] | None = None) -> ModelUpdate:
        """Switch to the server's newest model. A personalized user gets its head first, so the base head never scores.

        The head comes from the stored record if possible, and otherwise from a new upload. Open streams keep the old
        model and its head. After any failure, so does this user.

        Args:
            cloud: The server's client.
            folder: Where to save the model for `Recognizer(folder)`. The default is the directory of the current
                model. The packaged model is never overwritten: without `folder`, its successor is only in memory.

        Raises:
            CloudError: The server cannot be reached, or rejected a call.
            EnrolmentError: The new model cannot use this user's enrolment.
            ModelError: The model or the head is corrupt, or `folder` cannot hold a model.
        """
        current = self.model
        default = None if current.directory in (None, DEFAULT_MODEL) else current.directory
        if directory := Path(folder).expanduser() if folder else default:
            check_writable(directory, "device model")
        manifest, files = cloud.fetch_model(current.directory)
        state = UserState(DeviceModel(manifest, files, directory), self._store)
        derive_history(self._state)  # stores the scores that the next encoder will show
        personalization = uploads.renew_head(state, cloud)
        if directory:
            save_model_directory(directory, manifest, files)
        self.model, self._state = state.model, state
        changed = manifest.bundle_id != current.manifest.bundle_id
        return ModelUpdate(
            bundle_id=manifest.bundle_id, changed=changed, folder=directory, personalization=personalization
        )

    def use_base_model(self) -> None:
        """Discard the personal head. The enrolment and corrections stay, so `personalize` restores it."""
        erasure.remove_heads(self._store)

    def correct(
        self,
        segment: Segment,
        *,
        valence: float | None = None,
        arousal: float | None = None,
        dominance: float | None = None,
        emotion: str | None = None,
    ) -> Segment:
        """Set a segment's scores, and attribute it to the user. Other speech moves as far as it resembles the segment.

        Args:
            segment: A result of this model.
            valence: The correct score, from -1 to 1, like `arousal` and `dominance`. Any of them may be omitted.
            emotion: One of the model's emotion labels. It supplies its prototype's scores for the omitted scales.

        Returns:
            The segment as it now scores.

        Raises:
            CorrectionError: No value is given, a value or `emotion` is invalid, or `segment` is another encoder's.
            EnrolmentError: The store cannot be written.
        """
        values = {"valence": valence, "arousal": arousal, "dominance": dominance}
        add_correction(self._store, self.model, segment, values, emotion)
        return replace(self._state._rescore(segment), is_user=True)

    def undo_correction(self, segment: Segment | None = None) -> int:
        """Delete the latest correction, or all corrections of `segment`. Return how many were deleted."""
        return undo_corrections(self._store, segment)

    def clear_corrections(self) -> None:
        """Erase all corrections."""
        erasure.remove_corrections(self._store)

    def sounds_upset(self, segment: Segment) -> bool | None:
        """Return True if `segment` has clearly higher arousal and lower valence than the user's enrolment.

        Returns:
            None for another speaker, with under five segments enrolled, or if the model lacks valence or arousal.
        """
        state = self._state
        self._store.refresh()
        evidence = state.evidence.get()
        window = evidence.enrolment.window
        if segment.is_user is False or None in (segment.valence, segment.arousal) or len(window) < MIN_SEGMENTS:
            return None
        # A segment's own correction also moves the enrolment's scores toward it, which would hide the difference.
        segment_hash = hash_features(segment.features)
        is_corrected = self._store.query("SELECT 1 FROM corrections WHERE hash = ?", segment_hash)
        features = np.array([each.features for each in window])
        enrolment_scores = state.corrected_head.get()(features, apply_corrections=not is_corrected)
        scores = np.array([[segment.valence, segment.arousal, segment.dominance or 0]], np.float32)
        return bool(state.model.manifest.agitation.detect_agitation(scores, enrolment_scores)[0])

    def trend(self, *, by: Period = "day") -> dict[date, Summary]:
        """Summarise the user's speech in the history, attributed and scored with all that is known now.

        Args:
            by: "day", or "week" for weeks that start on Monday.

        Returns:
            A summary for each period that has speech, keyed by its first date, oldest first. Other speakers count only
            toward `excluded_seconds`.

        Raises:
            EnrolmentError: The store cannot be read.
            ValueError: `by` has another value.
        """
        return compute_trend(self._state, by)

    def clear_history(self) -> None:
        """Erase the history."""
        erasure.remove_history(self._store)

    def status(self) -> Status:
        """Describe the enrolment, the head and the rest of the store. A corrupt store raises `EnrolmentError`."""
        state = self._state
        histories, evidence = derive_history(state), state.evidence.get()
        enrolment, credentials = evidence.enrolment, load_credentials(self._store)
        return Status(
            progress=enrolment.progress,
            head=state.head.get().state,
            head_is_stale=uploads.is_head_stale(state),
            new_segments=sum(not each.uploaded for each in enrolment.window),
            new_seconds=sum_durations([each for each in enrolment.window if not each.uploaded]),
            carried_seconds=sum_durations([each for each in enrolment.window if each in enrolment.carried]),
            corrections=sum(state.mapper.can_map(each.encoder_id) for each in load_corrections(self._store)),
            voice_known=evidence.reference is not None,
            history=sum(int(each.is_counted.sum()) for each in histories),
            excluded_seconds=float(sum(each.durations_s[each.attributions == 0].sum() for each in histories)),
            other_encoder=enrolment.has_unmapped,
            stored_at=tuple(dict.fromkeys(each.address for each in credentials if each.acknowledged)),
        )

    def forget(self, cloud: CloudClient | Sequence[CloudClient] | None = None, *, abandon_record: bool = False) -> None:
        """Erase this user's store, and the record on each server that stored one.

        Args:
            cloud: A client, or a list with one for each server. None is needed unless a record was stored.
            abandon_record: Erase the secrets even if a server does not confirm, as when its store no longer exists.

        Raises:
            CloudError: A store that was sent the profile has not confirmed. The voice data on the device is erased,
                and that record's secret is kept for a retry.
        """
        clouds = [] if cloud is None else cloud if isinstance(cloud, Sequence) else [cloud]
        erasure.forget_user(self._store, clouds, abandon_record=abandon_record)

    def _run_head(self, features: Floats, speaker_embedding: Floats | None, duration_s: float) -> HeadOutput:
        evidence = self._state.refresh_for_scoring()
        is_user = evidence.verify(hash_features(features), speaker_embedding, duration_s) if evidence else None
        if is_user is False:
            return super()._run_head(features, speaker_embedding, duration_s)._replace(is_user=False)
        return self._state.run_personal_head(features, is_user)

    def _compute_similarity(self, speaker_embedding: Floats | None, duration_s: float) -> float | None:
        """Return the similarity that verification compares with its threshold, or None while the voice is unknown."""
        evidence = self._state.refresh_for_scoring()
        return evidence.compute_similarity(speaker_embedding, duration_s) if evidence else None

    def _run_personal_head(self, features: Floats) -> HeadOutput:
        """Score `features` as the user's, with the state that the last `_compute_similarity` loaded."""
        return self._state.run_personal_head(features, True)

    def _open_recording(
        self,
        *,
        live: bool,
        at: datetime | None = None,
        keep_date: bool = False,
        enroll: bool = False,
        vouch: bool = False,
        on_progress: Callable[[Progress], object] | None = None,
        check_segment: Callable[[EncodedSegment], None] = lambda _: None,
    ) -> Recording:
        """Return the sink for one recording's segments. `check_segment` can veto an enrolment by raising."""
        lease = WriteLease(self._store, refresh=self._keeps_history or enroll)
        enroller = Enroller(self._state, lease, rolling=self._rolling, vouch=vouch, is_live=True)

        def enrol_segment(encoded: EncodedSegment) -> Progress:
            check_segment(encoded)
            return enroller.add_segment(encoded)

        return Recording(
            self._state,
            lease,
            history=self._keeps_history,
            live=live,
            at=at,
            keep_date=keep_date,
            enrol=enrol_segment if enroll else None,
            on_progress=on_progress,
        )


def _score_recording(state: UserState, segments: Iterable[EncodedSegment], recording: Recording) -> Iterator[Segment]:
    """Score each segment with the context on both sides of it. A decoding error is raised after the pending ones."""
    context: list[EncodedSegment] = []
    index = 0

    def score_next() -> Segment:
        nonlocal index
        segment = state.score_in_context(context, index)
        recording.add(context[index], segment)
        if index < CONTEXT_SEGMENTS:
            index += 1
        else:
            del context[0]
        return segment

    with closing(recording):
        decoding_error = None
        try:
            for encoded in segments:
                context.append(encoded)
                if len(context) - index > CONTEXT_SEGMENTS:
                    yield score_next()
        except AudioError as error:
            decoding_error = error
        while index < len(context):
            yield score_next()
        if decoding_error:
            raise decoding_error
