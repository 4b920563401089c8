"""Speaker-disjoint train and test splits. Unknown speakers are never tested."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cloud_trainer.corpora import Clip, Corpus, assign_folds
from edge_sdk.errors import VoicekinError


class EvaluationError(VoicekinError):
    """The corpora do not support the requested evaluation."""


@dataclass(frozen=True)
class Round:
    """One split: the speakers to train a bundle on, and those to test it on."""

    name: str
    train: frozenset[str]
    test: frozenset[str]

    def __post_init__(self) -> None:
        if self.train & self.test:
            raise EvaluationError(f"{self.name} would train on its test speaker {min(self.train & self.test)!r}")
        if not self.train:
            raise EvaluationError(f"{self.name} leaves no speaker to train on")


def list_clips(corpora: Sequence[Corpus]) -> list[Clip]:
    return [clip for corpus in corpora for clip in corpus.clips]


def select_test_speakers(corpora: Sequence[Corpus]) -> frozenset[str]:
    """Return each corpus's known test-split speakers, or all its known speakers if it has none."""
    speakers = (_select_speakers(c.clips, _is_official_test) or _select_speakers(c.clips, _is_known) for c in corpora)
    return frozenset().union(*speakers)


def split_by_fold(corpora: Sequence[Corpus], *, folds: int = 5) -> list[Round]:
    """Return a round for each of the manifests' folds. Speakers without a fold are assigned to one of `folds`.

    Clips of unknown speakers are excluded from training, since they could be a test speaker's.
    """
    clips = assign_folds(list(filter(_is_known, list_clips(corpora))), folds=folds)
    members: dict[int, set[str]] = {}
    for clip in clips:
        members.setdefault(clip.fold or 0, set()).add(clip.speaker)
    all_speakers = frozenset(clip.speaker for clip in clips)
    return [Round(f"fold {fold}", all_speakers - test, frozenset(test)) for fold, test in sorted(members.items())]


def split_by_corpus(corpora: Sequence[Corpus]) -> list[Round]:
    """Return the leave-one-corpus-out rounds."""
    if len(corpora) < 2:
        raise EvaluationError("leaving one corpus out needs at least two manifests")
    all_speakers = frozenset(clip.speaker for clip in list_clips(corpora))
    return [
        Round(f"without {corpus.name}", all_speakers - {clip.speaker for clip in corpus.clips}, test)
        for corpus in corpora
        if (test := select_test_speakers([corpus]))
    ]


def split_officially(corpora: Sequence[Corpus]) -> list[Round]:
    """Return the single round that tests on the manifests' test split and trains on the rest."""
    clips = list_clips(corpora)
    if not (test := _select_speakers(clips, _is_official_test)):
        raise EvaluationError("no manifest has a known speaker with `test` in its `split` column")
    train = frozenset(clip.speaker for clip in clips) - _select_speakers(clips, lambda clip: clip.split == "test")
    return [Round("the official split", train, test)]


def _select_speakers(clips: Sequence[Clip], predicate: Callable[[Clip], bool]) -> frozenset[str]:
    return frozenset(clip.speaker for clip in clips if predicate(clip))


def _is_known(clip: Clip) -> bool:
    return clip.known_speaker


def _is_official_test(clip: Clip) -> bool:
    return clip.known_speaker and clip.split == "test"
