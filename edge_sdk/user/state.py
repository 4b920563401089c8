"""A user's stored state as one model sees it. It is cached, and reloaded when any process changes it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_sdk.errors import EnrolmentError
from edge_sdk.model import DeviceModel
from edge_sdk.pipeline import EncodedSegment
from edge_sdk.scorer import HeadOutput, Scorer
from edge_sdk.segment import Segment
from edge_sdk.types import Floats
from edge_sdk.user.attribution import SpeakerEvidence
from edge_sdk.user.corrections import CorrectedHead, load_corrections
from edge_sdk.user.heads import LoadedHead, load_head
from edge_sdk.user.records import EncoderMapper, hash_features
from edge_sdk.user.speaker_verification import pool_linked_embeddings
from edge_sdk.user.store import CachedValue, UserStore

_logger = logging.getLogger("voicekin")


class UserState(Scorer):
    """Scores any speech as the user's. The cached values are those of the last `store.refresh()` or write."""

    def __init__(self, model: DeviceModel, store: UserStore) -> None:
        super().__init__(model)
        self.store, self.mapper = store, EncoderMapper(model)
        config = model.manifest.speaker_verification
        self.evidence = CachedValue(store, lambda: SpeakerEvidence.load(store, self.mapper, config), "speaker")
        self.head = CachedValue(store, self._load_head, "heads")
        self.corrected_head = CachedValue(store, self._fit_corrections, "heads", "corrections")
        self._base_scorer = Scorer(model)
        self._is_readable = True

    def refresh_for_scoring(self) -> SpeakerEvidence | None:
        """Return the current evidence, or None if the store is unreadable. Scoring then uses the base head."""
        try:
            self.store.refresh()
            self.corrected_head.get()
            evidence = self.evidence.get()
        except EnrolmentError as error:
            if self._is_readable:
                _logger.warning("the base head scores all speech: %s", error)
            evidence = None
        self._is_readable = evidence is not None
        return evidence

    def score_in_context(self, context: Sequence[EncodedSegment], index: int) -> Segment:
        """Attribute and score `context[index]`. The other segments are its neighbours in the recording."""
        encoded, evidence, is_user = context[index], self.refresh_for_scoring(), None
        if evidence:
            embedding, duration_s = encoded.speaker_embedding, encoded.duration_s
            if embedding is not None and len(context) > 1 and evidence.reference:
                embeddings, durations_s = pool_linked_embeddings(
                    np.array([each.speaker_embedding for each in context]),
                    np.array([each.duration_s for each in context], np.float32),
                    np.array([(each.channel, each.speaker) == (encoded.channel, encoded.speaker) for each in context]),
                    evidence.config,
                )
                embedding, duration_s = embeddings[index], float(durations_s[index])
            is_user = evidence.verify(hash_features(encoded.features), embedding, duration_s)
        return replace((self._base_scorer if is_user is False else self)._score_segment(encoded), is_user=is_user)

    def run_personal_head(self, features: Floats, is_user: bool | None) -> HeadOutput:
        if not self._is_readable:
            return self._base_scorer._run_head(features, None, 0.0)._replace(is_user=is_user)
        head = self.corrected_head.get()
        return HeadOutput(head(features[None]), is_user, "base" if head.head is self.model.head else "personal")

    def _run_head(self, features: Floats, speaker_embedding: Floats | None, duration_s: float) -> HeadOutput:
        return self.run_personal_head(features, None)

    def _load_head(self) -> LoadedHead:
        loaded = load_head(self.store, self.model.manifest.bundle_id, self.model.head)
        if loaded.state == "other bundle":
            message = "the head in %s was made for another model, so the base head scores: update or personalize"
            _logger.warning(message, self.store.directory)
        return loaded

    def _fit_corrections(self) -> CorrectedHead:
        corrections = self.mapper.map_records(load_corrections(self.store))
        return CorrectedHead(
            self.head.get().head,
            self.model.projection.project,
            corrections,
            self.model.manifest.kernel,
            self.mapper.encoder_id,
        )
