"""Test speakers, with the features of their enrolment and test clips under each acoustic condition."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, NamedTuple

from cloud_trainer.corpora import Clip, assign_parts
from cloud_trainer.features import Augmentation, Utterance, extract_features
from cloud_trainer.pool import Pool
from cloud_trainer.progress import ProgressCallback, ignore_progress
from edge_sdk.audio import find_recordings
from edge_sdk.model import pool_speaker_embeddings
from edge_sdk.model.manifest import compute_content_id
from edge_sdk.types import Floats
from edge_sdk.user.attribution import SpeakerEvidence
from edge_sdk.user.records import hash_features
from export.encoder import Encoder

type Condition = Callable[[Clip], Augmentation]

ROOMS: Final = "rooms"
"""The subdirectory of `--sounds` that holds room impulse responses."""

_MAX_COMPETING_CLIPS: Final = 100

CONDITIONS: Final[Mapping[str, Condition]] = {
    "noise": lambda _: Augmentation(snr_db=15.0),
    "echo": lambda _: Augmentation(rt60_s=0.5),
    "telephone": lambda _: Augmentation(telephone=True),
    # Each speaker has one microphone for enrolment and another for test.
    "microphone": lambda clip: Augmentation(microphone=int(compute_content_id(clip.speaker, clip.part), 16)),
}


def build_recorded_conditions(sounds: Path | None, unlabelled: Sequence[Clip]) -> dict[str, Condition]:
    """Return the conditions that use recordings: `rooms` and `ambience` in `sounds`, and `unlabelled` speech."""

    def list_files(name: str) -> Sequence[Path]:
        return find_recordings(sounds / name) if sounds and (sounds / name).is_dir() else []

    def choose_file(files: Sequence[Path], key: str) -> str:
        return str(files[int(compute_content_id(key), 16) % len(files)])

    conditions: dict[str, Condition] = {}
    if rooms := list_files(ROOMS):
        conditions["rooms"] = lambda clip: Augmentation(rir_path=choose_file(rooms, clip.speaker))
    if ambience := list_files("ambience"):
        conditions["ambience"] = lambda clip: Augmentation(background=choose_file(ambience, clip.speaker), snr_db=15.0)
    if speech := [clip.file for clip in unlabelled[:: len(unlabelled) // _MAX_COMPETING_CLIPS + 1]]:
        conditions["another voice"] = lambda clip: Augmentation(
            background=choose_file(speech, clip.file.name), snr_db=20.0
        )
    return conditions


class Recording(NamedTuple):
    """A corpus clip with the front end's output."""

    clip: Clip
    utterance: Utterance

    @property
    def speaker_embedding(self) -> Floats | None:
        embeddings = self.utterance.speaker_embeddings
        return None if embeddings is None else pool_speaker_embeddings(embeddings, self.utterance.seconds)

    def verify(self, evidence: SpeakerEvidence) -> bool | None:
        """Return the `is_user` of `User.score` for this clip."""
        if not self.utterance.has_speech:
            return None
        return evidence.verify(hash_features(self.utterance.pooled), self.speaker_embedding, self.utterance.speech_s)


@dataclass(frozen=True, eq=False)
class Speaker:
    """A test speaker: `enrolment` is part A, and `test` is part B."""

    name: str
    corpus: str
    sex: str | None
    enrolment: tuple[Recording, ...]
    test: tuple[Recording, ...]


def load_speakers(
    clips: Sequence[Clip],
    encoder: str | Encoder,
    *,
    pool: Pool | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> list[Speaker]:
    """Return the speakers of `clips` who have a part B, with unaugmented features."""
    utterances = [each for (each,) in extract_features(clips, encoder, pool=pool, on_progress=on_progress)]
    partitioned = assign_parts(clips, [each.duration for each in utterances])
    return _group_by_speaker(map(Recording, partitioned, utterances, strict=True))


def apply_condition(
    speakers: Sequence[Speaker],
    condition: Condition,
    encoder: str | Encoder,
    *,
    pool: Pool | None,
    on_progress: ProgressCallback,
) -> list[Speaker]:
    """Return the same speakers and parts, with the features of every clip under `condition`."""
    clips = [clip for speaker in speakers for clip, _ in (*speaker.enrolment, *speaker.test)]
    utterances = extract_features(
        clips, encoder, get_augmentations=lambda clip: [condition(clip)], pool=pool, on_progress=on_progress
    )
    return _group_by_speaker(Recording(clip, each) for clip, (each,) in zip(clips, utterances, strict=True))


def _group_by_speaker(recordings: Iterable[Recording]) -> list[Speaker]:
    """The order of the result is independent of the manifest's."""
    groups: dict[tuple[str, str], list[Recording]] = defaultdict(list)
    for recording in sorted(recordings, key=lambda each: (str(each.clip.file), each.clip.start or 0.0)):
        groups[recording.clip.corpus, recording.clip.speaker].append(recording)
    speakers = []
    for (corpus, name), group in sorted(groups.items()):
        enrolment, test = (tuple(each for each in group if each.clip.part == part) for part in "AB")
        if test:
            sex = next((clip.sex for clip, _ in group if clip.sex), None)
            speakers.append(Speaker(name, corpus, sex, enrolment, test))
    return speakers
