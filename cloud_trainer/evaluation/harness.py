"""Simulates the device for each test speaker: enrolment, speaker verification and scoring with any head."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch

from cloud_trainer.bundle import Bundle
from cloud_trainer.corpora.emotions import sample_everyday_enrolment
from cloud_trainer.evaluation.speakers import Recording, Speaker
from cloud_trainer.metrics import Float64Array, compute_moments
from cloud_trainer.personalization import Personalizer, Settings
from cloud_trainer.training import Recipe
from edge_sdk.model import (
    MIN_SEGMENTS,
    TARGET_SECONDS,
    EmotionClassifier,
    Head,
    Profile,
    ProjectedFeatures,
    compute_profile,
)
from edge_sdk.types import SCALES, Floats
from edge_sdk.user.attribution import SpeakerEvidence
from edge_sdk.user.enrolment import EnrolledSegment, Enrolment, sum_durations
from edge_sdk.user.records import hash_features

type HeadFunction = Callable[[ProjectedFeatures], Floats]
"""A `Head`, or any function with its signature."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """One system's scores for one speaker, with a row for each clip of `speaker.test`."""

    speaker: Speaker
    seed: int
    scores: Floats
    base_scores: Floats
    enrolled_s: float
    rejected: bool
    """Whether the enrolment was too short to personalize, so that `scores` are the base model's."""

    @cached_property
    def moments(self) -> Float64Array:
        """The result of `compute_moments` for the system and then the base model, in shape (6, 2, scales)."""
        labels = [clip.labels for clip, _ in self.speaker.test]
        return np.stack([compute_moments(scores, labels) for scores in (self.scores, self.base_scores)], axis=1)


@dataclass(frozen=True, eq=False)
class EnrolledUser:
    """A device's state after an enrolment. `features` and `durations_s` have a row for each enrolled segment."""

    features: Floats
    durations_s: Floats
    profile: Profile | None
    """None if there are too few segments to personalize."""
    evidence: SpeakerEvidence

    @property
    def enrolled_s(self) -> float:
        return self.evidence.enrolment.progress.seconds


class Harness:
    """Simulates the device for the test speakers of one bundle. `seed` determines enrolment order and all sampling.

    By default each speaker enrols all of part A without speaker verification, as in the paper. With `everyday`, they
    enrol a mostly neutral subset of it, and speaker verification applies to enrolment and test.
    """

    def __init__(
        self,
        bundle: Bundle,
        speakers: Sequence[Speaker],
        *,
        settings: Settings | None = None,
        recipe: Recipe | None = None,
        everyday: bool = False,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.bundle, self.speakers, self.settings, self.seed = bundle, speakers, settings or Settings(), seed
        self._everyday = everyday
        self.base = Head(bundle.export_base_head(), bundle.manifest.bundle_id)
        self.get_personalizer = cache(partial(Personalizer, bundle, device=device, recipe=recipe))

    def create_rng(self, *key: str) -> random.Random:
        """Return a generator seeded by `key`, so that it is independent of the other speakers and controls."""
        return random.Random(repr((self.seed, key)))

    @cached_property
    def enrolments(self) -> list[EnrolledUser]:
        """The enrolment of each of `speakers`."""
        return [self.enrol(self.select_enrolment(speaker)) for speaker in self.speakers]

    def select_enrolment(self, speaker: Speaker) -> Sequence[Recording]:
        """Return the clips that `speaker` enrols. Labels select an everyday enrolment, and have no other effect."""
        if not self._everyday:
            return speaker.enrolment
        rng = np.random.default_rng(self.create_rng("everyday", speaker.name).getrandbits(64))
        indices = sample_everyday_enrolment([clip for clip, _ in speaker.enrolment], rng)
        return [speaker.enrolment[index] for index in indices]

    def shuffle_recordings(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Return one speaker's clips in random order, since a corpus may be sorted by emotion."""
        return self.create_rng("order", *{clip.speaker for clip, _ in recordings}).sample(recordings, len(recordings))

    def enrol(
        self, recordings: Sequence[Recording], *, limit_s: float = TARGET_SECONDS, vouch: bool = False
    ) -> EnrolledUser:
        """Enrol one speaker's clips in random order, up to `limit_s` of speech. `vouch` skips speaker verification."""
        return self.enrol_in_order(self.shuffle_recordings(recordings), limit_s=limit_s, vouch=vouch)

    def enrol_in_order(
        self,
        recordings: Iterable[Recording],
        *,
        limit_s: float = TARGET_SECONDS,
        vouch: bool = False,
        is_live: bool = False,
    ) -> EnrolledUser:
        """Enrol clips of any speakers as one `User.enroll` call, which retries rejected ones, or as a live stream."""
        space, config = self.bundle.space, self.bundle.manifest.speaker_verification
        evidence = SpeakerEvidence(config, space.encoder_id, Enrolment((), (), has_unmapped=False), (), (), {})
        segments = _iter_segments(recordings, space.encoder_id, keep_embeddings=self._everyday and not vouch)
        pending, previous_count = {segment.hash: segment for segment in segments}, -1
        while len(pending) != previous_count:
            previous_count = len(pending)
            for segment in list(pending.values()):
                if sum_durations(evidence.enrolment.native) >= limit_s:
                    break
                if (
                    evidence.verify(
                        segment.hash, segment.embedding, segment.duration_s, for_enrolment=True, is_live=is_live
                    )
                    is not False
                ):
                    evidence = replace(evidence, enrolment=evidence.enrolment.add(pending.pop(segment.hash)))
            if is_live:
                break
        window = evidence.enrolment.window
        features = np.array([each.features for each in window], np.float32).reshape(-1, space.feature_count)
        durations_s = np.array([each.duration_s for each in window], np.float32)
        if len(window) < MIN_SEGMENTS:
            return EnrolledUser(features, durations_s, None, evidence)
        profile = compute_profile(space, space.project(features).coordinates, durations_s)
        return EnrolledUser(features, durations_s, profile, evidence)

    def test(self, speaker: Speaker, head: HeadFunction | None, enrolled: EnrolledUser | None = None) -> Outcome:
        """Score part B. `head` is None for an enrolment that was too short.

        A clip without speech scores 0, and one that fails verification against `enrolled` gets the base head's scores.
        """
        rows = [row for row, (_, utterance) in enumerate(speaker.test) if utterance.has_speech]
        scores = np.zeros((2, len(speaker.test), len(SCALES)), np.float32)
        if rows:
            projected = self.bundle.space.project(np.array([speaker.test[row].utterance.pooled for row in rows]))
            scores[:, rows] = (head or self.base)(projected), self.base(projected)
        if enrolled:
            rejected = [row for row in rows if speaker.test[row].verify(enrolled.evidence) is False]
            scores[0, rejected] = scores[1, rejected]
        enrolled_s = enrolled.enrolled_s if enrolled else 0.0
        return Outcome(speaker, self.seed, scores[0], scores[1], enrolled_s, rejected=head is None)

    def classify_emotions(self, recordings: Sequence[Recording], scores: Floats) -> list[dict[str, float]]:
        """Return each clip's emotion probabilities. They are empty without speech, or without a classifier."""
        if not self._emotion_classifier:
            return [{} for _ in recordings]
        durations_s = np.array([utterance.speech_s for _, utterance in recordings], np.float32)
        labels, rows = self.bundle.manifest.emotion_labels, self._emotion_classifier(scores, durations_s).tolist()
        return [dict(zip(labels, row, strict=True)) if s else {} for row, s in zip(rows, durations_s, strict=True)]

    def personalize(
        self,
        users: Iterable[tuple[Speaker, EnrolledUser]],
        *,
        settings: Settings | None = None,
        neighbours: Callable[[Speaker], list[int]] | None = None,
    ) -> list[Outcome]:
        """Test each speaker with the ONNX head that the server would return for their enrolment.

        In the global scope, `users` are the pool. `neighbours` returns bank indices, which replace the search.
        """
        users = list(users)
        heads = self.build_heads(users, settings=settings, neighbours=neighbours)
        return [self.test(speaker, head, enrolled) for (speaker, enrolled), head in zip(users, heads, strict=True)]

    def build_heads(
        self,
        users: Sequence[tuple[Speaker, EnrolledUser]],
        *,
        settings: Settings | None = None,
        neighbours: Callable[[Speaker], list[int]] | None = None,
    ) -> Iterator[Head | None]:
        """Yield each user's head, or None for a user without a profile. The arguments are those of `personalize`."""
        personalizer, bundle_id = self.get_personalizer(settings or self.settings), self.bundle.manifest.bundle_id
        accepted = [(speaker, enrolled.profile) for speaker, enrolled in users if enrolled.profile]
        indices = torch.tensor([neighbours(speaker) for speaker, _ in accepted]) if neighbours else None
        weights = iter(personalizer.fit([profile for _, profile in accepted], neighbours=indices))
        for _, enrolled in users:
            yield Head(personalizer.head(next(weights)), bundle_id) if enrolled.profile else None

    @cached_property
    def _emotion_classifier(self) -> EmotionClassifier | None:
        weights = self.bundle.base.emotion_classifier
        return EmotionClassifier(weights.export_graph(self.bundle.manifest.scales)) if weights else None


def _iter_segments(
    recordings: Iterable[Recording], encoder_id: str, *, keep_embeddings: bool
) -> Iterator[EnrolledSegment]:
    for _, utterance in recordings:
        embeddings = utterance.speaker_embeddings if keep_embeddings else None
        for row, (features, duration_s) in enumerate(zip(utterance.features, utterance.seconds.tolist(), strict=True)):
            embedding = None if embeddings is None else embeddings[row]
            yield EnrolledSegment(hash_features(features), encoder_id, duration_s, embedding, features, b"")
