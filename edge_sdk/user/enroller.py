"""Decides which segments of one `enroll` call or stream join the enrolment."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Final

from edge_sdk.errors import AudioError
from edge_sdk.model import TARGET_SECONDS
from edge_sdk.pipeline import EncodedSegment
from edge_sdk.user.attribution import SpeakerEvidence
from edge_sdk.user.enrolment import EnrolledSegment, save_enrolled_segments, sum_durations
from edge_sdk.user.fingerprint import AudioFingerprint, compute_fingerprint, find_near_duplicate, subsample_fingerprint
from edge_sdk.user.records import hash_features
from edge_sdk.user.results import Progress, Reason, Skipped
from edge_sdk.user.state import UserState
from edge_sdk.user.store import WriteLease

_MESSAGES: Final[dict[Reason, str]] = {  # in ascending order of precedence
    "no speech": "no speech was found",
    "already counted": "this speech has been counted before",
    "another voice": "speech that does not sound like this user was left out",
    "enrolment full": "the enrolment is full",
}
_MAX_DEFERRED_SEGMENTS: Final = 500


@dataclass(eq=False)
class _Candidate:
    segment: EnrolledSegment
    fingerprint: AudioFingerprint
    rejection_reason: Reason | None = None


class Enroller:
    """Enrols clips one at a time. Each clip is committed separately, and only after it has been read without error."""

    def __init__(
        self, state: UserState, lease: WriteLease, *, rolling: bool, vouch: bool, is_live: bool = False
    ) -> None:
        self._state, self._lease, self._rolling, self._vouch = state, lease, rolling, vouch
        self._is_live, self._added_s = is_live, 0.0

    def add_clips(
        self,
        clips: Iterable[tuple[str | None, Callable[[], Iterable[EncodedSegment]]]],
        on_progress: Callable[[Progress], object] | None,
        *,
        skip_unreadable: bool,
    ) -> Progress:
        """Enrol each clip, given as its source and a function that encodes it, and then retry the rejected segments."""
        self._state.store.refresh()
        skipped: list[tuple[Skipped, list[_Candidate]]] = []
        deferred_count = 0
        for source, encode in clips:
            try:
                progress, rejected = self._add_clip(encode(), source)
            except AudioError as error:
                if not skip_unreadable:
                    raise
                progress, rejected = self._get_progress(0.0, Skipped(source, "unreadable", str(error))), []
            for each in progress.skipped:
                is_deferred = each.reason == "another voice" and deferred_count < _MAX_DEFERRED_SEGMENTS
                skipped.append((each, rejected if is_deferred else []))
                deferred_count += len(skipped[-1][1])
            if on_progress:
                on_progress(progress)
        self._retry_rejected([candidate for _, rejected in skipped for candidate in rejected])
        final = (
            _describe_skip(each.source, _get_reasons(rejected)) if rejected else each for each, rejected in skipped
        )
        return self._get_progress(self._added_s, *final)

    def add_segment(self, encoded: EncodedSegment) -> Progress:
        """Enrol one segment of a stream."""
        return self._add_clip([encoded], None)[0]

    def _add_clip(self, segments: Iterable[EncodedSegment], source: str | None) -> tuple[Progress, list[_Candidate]]:
        """Enrol one clip, reading `segments` only as far as necessary. Also return its rejected candidates."""
        self._state.store.refresh()
        added_before_s = self._added_s
        examined, is_full = self._add_candidates(self._create_candidates(segments, source))
        reasons = {"enrolment full"} if is_full else _get_reasons(examined) if examined else {"no speech"}
        progress = self._get_progress(self._added_s - added_before_s, _describe_skip(source, reasons))
        return progress, [each for each in examined if each.rejection_reason]

    def _retry_rejected(self, candidates: list[_Candidate]) -> None:
        """Verify `candidates` again until none is added, so that early clips cannot lock out later ones."""
        added_before_s = 0.0
        while self._added_s > added_before_s:
            added_before_s = self._added_s
            self._add_candidates([each for each in candidates if each.rejection_reason == "another voice"])

    def _get_progress(self, added_s: float, *skipped: Skipped | None) -> Progress:
        progress = self._state.evidence.get().enrolment.progress
        return replace(progress, added_seconds=added_s, skipped=tuple(filter(None, skipped)))

    def _create_candidates(self, segments: Iterable[EncodedSegment], source: str | None) -> Iterator[_Candidate]:
        can_select_channel = not self._vouch and self._state.evidence.get().reference is not None
        channels: set[int | None] = set()
        for each in segments:
            channels |= {each.channel} - {None}
            if len(channels) > 1 and not can_select_channel:
                message = "the channels contain different speakers: choose the user's channel"
                raise AudioError(f"{source}: {message}" if source else message)
            fingerprint = compute_fingerprint(each.samples)
            identity = hash_features(each.features), self._state.mapper.encoder_id, each.duration_s
            contents = each.speaker_embedding, each.features, subsample_fingerprint(fingerprint)
            yield _Candidate(EnrolledSegment(*identity, *contents, vouched=self._vouch), fingerprint)

    def _add_candidates(self, candidates: Iterable[_Candidate]) -> tuple[list[_Candidate], bool]:
        """Commit the acceptable candidates. Return those that were examined, and whether the enrolment filled up."""
        snapshot = self._state.evidence.get()
        evidence, examined, is_full = self._select(snapshot, candidates)  # encodes the audio, so it holds no lock
        if accepted := [each for each in examined if not each.rejection_reason]:
            with self._state.store.write("speaker", lease=self._lease) as database:
                if (latest := self._state.evidence.get()) is not snapshot:  # another writer committed first
                    evidence, accepted, filled_meanwhile = self._select(latest, accepted)
                    accepted = [each for each in accepted if not each.rejection_reason]
                    is_full |= filled_meanwhile
                carried = evidence.enrolment.carried
                for each in accepted:  # audio that is enrolled again replaces its mapped features
                    if (
                        index := find_near_duplicate(each.fingerprint, [old.fingerprint for old in carried])
                    ) is not None:
                        database.execute("DELETE FROM enrolment WHERE hash = ?", [carried[index].hash])
                added = [each.segment for each in accepted]
                save_enrolled_segments(database, self._state.model, evidence.enrolment, added)
            self._added_s += sum_durations(added)
        return examined, is_full

    def _select(
        self, evidence: SpeakerEvidence, candidates: Iterable[_Candidate]
    ) -> tuple[SpeakerEvidence, list[_Candidate], bool]:
        """Set each candidate's `rejection_reason`, and return the evidence with the accepted ones enrolled."""
        examined: list[_Candidate] = []
        added_s = self._added_s

        def is_full() -> bool:
            return not self._rolling and (added_s >= TARGET_SECONDS if self._vouch else evidence.enrolment.is_full)

        if is_full():
            return evidence, examined, True
        for candidate in candidates:
            if is_full():
                return evidence, examined, True
            candidate.rejection_reason = self._find_rejection_reason(evidence, candidate)
            examined.append(candidate)
            if not candidate.rejection_reason:
                evidence = replace(evidence, enrolment=evidence.enrolment.add(candidate.segment))
                added_s += candidate.segment.duration_s
        return evidence, examined, False

    def _find_rejection_reason(self, evidence: SpeakerEvidence, candidate: _Candidate) -> Reason | None:
        segment = candidate.segment
        was_enrolled = self._state.store.query("SELECT 1 FROM enrolled_hashes WHERE hash = ?", segment.hash)
        if was_enrolled or evidence.enrolment.contains_copy(segment, candidate.fingerprint, self._state.model):
            return "already counted"
        if self._vouch:
            return "another voice" if evidence.labels.get(segment.hash) is False else None
        is_user = evidence.verify(
            segment.hash, segment.embedding, segment.duration_s, for_enrolment=True, is_live=self._is_live
        )
        return "another voice" if is_user is False else None


def _get_reasons(candidates: Iterable[_Candidate]) -> set[str]:
    return {each.rejection_reason for each in candidates if each.rejection_reason}


def _describe_skip(source: str | None, reasons: Container[str]) -> Skipped | None:
    """Describe the most important of `reasons`, or return None if there is none."""
    for reason, message in reversed(_MESSAGES.items()):
        if reason in reasons:
            return Skipped(source, reason, f"{source}: {message}" if source else message)
    return None
