"""Augments clips and runs the device's front end on them."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import astuple, replace
from functools import lru_cache, partial
from itertools import batched
from typing import Final

import numpy as np

from cloud_trainer.corpora import Clip
from cloud_trainer.features.augmentation import Augmentation
from cloud_trainer.features.cache import FeatureCache, compute_cache_keys
from cloud_trainer.features.utterance import Utterance
from cloud_trainer.pool import Pool, open_pool
from cloud_trainer.progress import ProgressCallback, ignore_progress
from edge_sdk.audio import read
from edge_sdk.errors import AudioError
from edge_sdk.model import EncoderOutput, FrontEnd
from edge_sdk.model.manifest import compute_content_id
from edge_sdk.types import SAMPLE_RATE
from edge_sdk.vad import VadOptions, find_speech
from export.encoder import Encoder

_CLIPS_PER_JOB: Final = 32
_MAX_REPORTED_ERRORS: Final = 10


def extract_features(
    clips: Sequence[Clip],
    encoder: str | Encoder,
    *,
    get_augmentations: Callable[[Clip], Sequence[Augmentation]] = lambda _: (Augmentation(),),
    pool: Pool | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> list[tuple[Utterance, ...]]:
    """Return, for each clip, an utterance for each of its augmentations.

    Raises:
        AudioError: Some files are unreadable. It names them, and is raised after the other clips have been cached.
    """
    by_key: dict[str, Utterance] = {}
    encoder, keys, pending = Encoder.load(encoder), [], []
    with closing(FeatureCache(encoder)) as cache:
        for clip in clips:
            augmentations = get_augmentations(clip)
            keys.append(compute_cache_keys(clip, augmentations))
            by_key |= {key: utterance for key in keys[-1] if (utterance := cache.get(key))}
            if misses := {key: each for key, each in zip(keys[-1], augmentations, strict=True) if key not in by_key}:
                pending.append((clip, misses))

        errors: list[str] = []
        if pending:
            encoder.build_files()  # once here, and not in each worker
            done_count = len(clips) - len(pending)
            with nullcontext(pool) if pool else open_pool() as workers:
                jobs = batched(pending, _CLIPS_PER_JOB, strict=False)
                for job, (utterances, job_errors) in workers.map(partial(_run_job, encoder), jobs):
                    cache.put(utterances.items())
                    by_key |= utterances
                    errors += job_errors
                    on_progress("Features", done_count := done_count + len(job), len(clips))
    if errors:
        examples = "; ".join(sorted(errors)[:_MAX_REPORTED_ERRORS])
        raise AudioError(f"{len(errors)} of {len(clips)} clips are unreadable: {examples}")
    return [tuple(by_key[key] for key in clip_keys) for clip_keys in keys]


@lru_cache(maxsize=2)
def _load_front_end(encoder: Encoder, _vad_options: VadOptions) -> FrontEnd:
    """The options are in the cache key because encoders compare equal by id alone."""
    return encoder.load_front_end()


def _run_job(
    encoder: Encoder, job: Sequence[tuple[Clip, dict[str, Augmentation]]]
) -> tuple[dict[str, Utterance], list[str]]:
    front_end = _load_front_end(encoder, encoder.vad_options)
    utterances, errors = {}, []
    for clip, augmentations in job:
        try:
            samples = read(clip.file, start_s=clip.start, end_s=clip.end)
        except AudioError as error:
            errors.append(str(error))
            continue
        for key, augmentation in augmentations.items():
            rng = np.random.default_rng(int(compute_content_id(clip.file.name, clip.start, astuple(augmentation)), 16))
            detected = find_speech(front_end.vad, [augmentation.apply(samples, rng)])
            cropped = (replace(speech, samples=augmentation.crop(speech.samples, rng)) for speech in detected)
            segments = list(filter(None, map(front_end.encode, cropped)))
            utterances[key] = _build_utterance(segments, duration=len(samples) / SAMPLE_RATE)
    return utterances, errors


def _build_utterance(segments: Sequence[EncoderOutput], *, duration: float) -> Utterance:
    if not segments:
        return Utterance(np.empty((0, 0), np.float32), np.empty(0, np.float32), duration)
    embeddings = [each.speaker_embedding for each in segments]
    return Utterance(
        np.array([each.features for each in segments], np.float32),
        np.array([each.speech.duration_s for each in segments], np.float32),
        duration,
        None if embeddings[0] is None else np.array(embeddings, np.float32),
    )
