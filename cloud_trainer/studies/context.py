"""The inputs of a study: options, corpora, features, test speakers and the cache of finished steps."""

import hashlib
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
from numpy.typing import NDArray

from cloud_trainer.corpora import Corpus
from cloud_trainer.evaluation import (
    EvaluationError,
    Round,
    Speaker,
    load_speakers,
    split_by_corpus,
    split_by_fold,
    split_officially,
)
from cloud_trainer.features import Dataset, load_dataset
from cloud_trainer.pool import Pool
from cloud_trainer.progress import ProgressCallback, ignore_progress
from cloud_trainer.training import PRESETS, Recipe
from edge_sdk.atomic import write_atomically
from edge_sdk.model.manifest import compute_content_id

type Similarity = Literal["paper", "common"]
"""A PCA per test speaker with unconstrained GMMs (section 5.2), or the common space that the service searches."""
type Weighting = Literal["all", "global", "none"]


type NamedArrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The size of a study and its network's recipe. The defaults are the paper's."""

    recipe: Recipe = PRESETS["paper"]
    similarity: Similarity = "paper"
    trials: int = 10
    seed: int = 0
    """The first trial's seed. Each later trial takes the next number."""
    unseen_corpus: bool = False
    """Each round leaves one corpus out."""
    folds: int = 5
    """The fold count for speakers who have neither a split nor a fold in their manifest."""
    rounds: int | None = None
    """The maximum number of rounds to run."""
    speakers: int | None = None
    """The maximum number of test speakers per round."""
    weighting: Weighting = "all"
    """The scopes in which weighting runs. It trains from scratch, in the individual scope for each test speaker."""
    coarse: bool = False
    """Use a coarse grid for each setting instead of the paper's full grid."""

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.trials)

    def select_grid[Value](self, full: Sequence[Value], coarse: Sequence[Value]) -> Sequence[Value]:
        return coarse if self.coarse else full


@dataclass(frozen=True, eq=False)
class StudyContext:
    """State shared by the studies of one run. Data is loaded lazily."""

    corpora: Sequence[Corpus]
    options: StudyOptions
    cache_directory: Path
    """Stores finished steps, for reuse by other studies and by resumed runs."""
    device: str = "cpu"
    pool: Pool | None = None
    on_progress: ProgressCallback = ignore_progress

    @cached_property
    def dataset(self) -> Dataset:
        """The features of every clip from the recipe's encoder, without augmentation."""
        return load_dataset(self.corpora, self.options.recipe.encoder, pool=self.pool, on_progress=self.on_progress)

    @cached_property
    def rounds(self) -> list[Round]:
        """The official partition where a manifest has one, otherwise speaker-disjoint folds."""
        options = self.options
        if options.unseen_corpus:
            rounds = split_by_corpus(self.corpora)
        elif any(clip.split == "test" for corpus in self.corpora for clip in corpus.clips):
            rounds = split_officially(self.corpora)
        else:
            rounds = split_by_fold(self.corpora, folds=options.folds)
        return [
            replace(
                split, test=frozenset(random.Random(0).sample(sorted(split.test), len(split.test))[: options.speakers])
            )
            for split in rounds[: options.rounds]
        ]

    @cached_property
    def speakers(self) -> list[Speaker]:
        """The test speakers of all rounds, with their parts A and B."""
        test_speakers = frozenset().union(*(split.test for split in self.rounds))
        clips = [clip for clip in self.dataset.clips if clip.speaker in test_speakers]
        speakers = load_speakers(clips, self.dataset.encoder, pool=self.pool)
        for split in self.rounds:
            if split.test.isdisjoint(speaker.name for speaker in speakers):
                raise EvaluationError(f"{split.name} has no test speakers: none of its speakers has a clip in part B")
        return speakers

    def get_cache_path(self, *key: object) -> Path:
        """Return a step's cache path. `repr(key)` must identify all of the step's inputs except the corpora."""
        return self.cache_directory / compute_content_id(self._corpora_hash, repr(key))

    def get_or_compute(self, key: object, compute: Callable[[], NamedArrays]) -> NamedArrays:
        """Return the cached result for `key`. Call `compute` if its file is missing or corrupt."""
        path = self.get_cache_path(key).with_suffix(".safetensors")
        with suppress(FileNotFoundError, safetensors.SafetensorError):
            return safetensors.numpy.load(path.read_bytes())
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        data = safetensors.numpy.save({name: array.copy("C") for name, array in compute().items()})
        write_atomically(path, data)
        return safetensors.numpy.load(data)

    @cached_property
    def _corpora_hash(self) -> str:
        """A hash that changes with any cell of a manifest, any clip's features, and each release."""
        digest = hashlib.sha256(version("voicekin").encode())
        for clip, (utterance,) in zip(self.dataset.clips, self.dataset.utterances, strict=True):
            digest.update(repr(astuple(clip)).encode() + utterance.features.tobytes())
        return digest.hexdigest()
