"""The training pipeline, from a dataset to a bundle."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
import torch

from cloud_trainer.bundle import Bundle, Network, build_bank
from cloud_trainer.bundle.bank import compute_head_inputs
from cloud_trainer.corpora import Clip, ManifestError
from cloud_trainer.features import Dataset
from cloud_trainer.metrics import compute_ccc
from cloud_trainer.progress import ProgressCallback, ignore_progress
from cloud_trainer.training.calibration import fit_emotion_classifier, fit_output_scale, select_calibration_rows
from cloud_trainer.training.head import fit_network
from cloud_trainer.training.labels import harmonize_labels
from cloud_trainer.training.projection import fit_projection
from cloud_trainer.training.recipe import Recipe, RecipeError
from cloud_trainer.training.simulated_training import fit_on_simulated_users
from cloud_trainer.training.speaker_normalization import (
    build_personal_network,
    compute_reference_statistics,
    fit_normalizer,
    group_reference_speech,
)
from cloud_trainer.training.user_simulation import UserSampler
from edge_sdk.errors import ModelError
from edge_sdk.model import FeatureProjection
from edge_sdk.types import SCALES, Floats

_MIN_CLIPS: Final = 30


def train_bundle(
    dataset: Dataset,
    recipe: Recipe,
    *,
    everyday: Dataset | None = None,
    space: FeatureProjection | None = None,
    seed: int = 0,
    device: str = "cpu",
    on_progress: ProgressCallback = ignore_progress,
) -> Bundle:
    """Train a projection, a bank and the heads.

    Args:
        dataset: Labelled clips. Those without speech or in a test split are not used.
        recipe: The hyperparameters.
        everyday: Unlabelled everyday speech, whose mean score becomes 0. Without it, the labels set the zero.
        space: A projection to keep, so that its stored profiles stay valid.
        seed: The seed of the held-out speakers, the initial weights and all sampling.
        device: The torch device.
        on_progress: Called after each epoch.

    Raises:
        ManifestError: There are too few clips.
        ModelError: `everyday` or `space` belongs to another encoder than `dataset`.
        RecipeError: Training diverged.
    """
    if everyday and everyday.encoder != dataset.encoder:
        raise ModelError("the everyday speech and the labelled clips have the features of different encoders")
    if space and space.encoder_id != dataset.encoder.id:
        raise ModelError(f"the space to keep was not made with the encoder {dataset.encoder.name} {dataset.encoder.id}")
    # Selected before clips without speech are dropped, as the encoder's training does, so that both agree.
    clips = [clip for clip in (*dataset.clips, *(everyday.clips if everyday else ())) if clip.split != "test"]
    all_held_out = select_held_out_speakers(clips, fraction=recipe.held_out_share, seed=seed)
    dataset, everyday = _require_clips(dataset, "clips"), everyday and _require_clips(everyday, "everyday clips")
    speakers = {clip.speaker for clip in dataset.clips}
    held_out = all_held_out & speakers if speakers - all_held_out else frozenset()
    if recipe.stretch_labels:
        dataset = harmonize_labels(dataset)
    space = space or fit_projection(dataset, recipe, everyday=everyday, held_out=held_out, seed=seed)
    labels = np.array([clip.labels for clip in dataset.clips], np.float32)
    inputs = compute_head_inputs(space, recipe.reads, dataset.originals)

    if simulation := recipe.simulation:
        sampler = UserSampler(dataset, space, simulation, device=device)
        reference_speech = group_reference_speech(everyday, space) if everyday else sampler.get_neutral_coordinates()
        normalizer = fit_normalizer(sampler, reference_speech, simulation, seed=seed)
        base = fit_on_simulated_users(
            sampler,
            torch.from_numpy(labels).to(device),
            recipe,
            simulation,
            reference=compute_reference_statistics(reference_speech),
            held_out=held_out,
            seed=seed,
            on_progress=on_progress,
        )
    else:
        mask = np.array([clip.speaker in held_out for clip in dataset.clips])
        development = (inputs[mask], labels[mask]) if held_out else None
        base = fit_network(
            inputs[~mask],
            labels[~mask],
            recipe,
            development=development,
            seed=seed,
            device=device,
            on_progress=on_progress,
        )
    if not all(part.half().isfinite().all() for layer in base.layers for part in layer):
        raise RecipeError(f"training diverged with learning_rate={recipe.learning_rate}: lower it")

    has_labels = ~np.isnan(labels).all(axis=0)
    factors = has_labels.astype(np.float32)  # an untrained scale outputs 0, and not noise
    if simulation:
        rows = select_calibration_rows(dataset.clips, held_out)
        factors *= fit_output_scale(_predict(base, inputs[rows]), labels[rows]) * np.float32(simulation.widening)
    base = base.scale_outputs(torch.from_numpy(factors))
    everyday_scores = None
    if everyday:
        everyday_inputs = compute_head_inputs(space, recipe.reads, everyday.originals)
        base = base.center_outputs(torch.from_numpy(everyday_inputs))
        everyday_scores = _predict(base, everyday_inputs[select_calibration_rows(everyday.clips, all_held_out)])
    classifier = fit_emotion_classifier(
        dataset.clips, _predict(base, inputs), held_out=held_out, everyday_scores=everyday_scores, seed=seed
    )
    personal = base = replace(base, emotion_classifier=classifier)
    if simulation:
        personal = build_personal_network(base, normalizer, reference_speech, output_scale=simulation.personal_widening)
    return Bundle.assemble(
        encoder=dataset.encoder,
        space=space,
        bank=build_bank(dataset, space, recipe.reads, development=held_out),
        base=base,
        personal=personal,
        scales=[scale for scale, is_labelled in zip(SCALES, has_labels, strict=True) if is_labelled],
        corpora=(*dataset.attributions, *(everyday.attributions if everyday else ())),
    )


def compute_held_out_ccc(bundle: Bundle) -> list[float]:
    """Return the base head's CCC on each scale, over the bank's development speakers. There must be at least one."""
    bank = bundle.bank
    rows = np.isin(bank.speakers, bank.development)[bank.row_speakers]
    return [float(ccc) for ccc in compute_ccc(_predict(bundle.base, bank.inputs[rows]), bank.labels[rows])]


def select_held_out_speakers(clips: Sequence[Clip], *, fraction: float, seed: int) -> frozenset[str]:
    """Return the manifests' development speakers, or if there are none, `fraction` of each corpus's known speakers."""
    named = frozenset(clip.speaker for clip in clips if clip.split == "development")
    if named and any(clip.speaker not in named for clip in clips):
        return named
    corpus_speakers: dict[str, set[str]] = defaultdict(set)
    for clip in clips:
        if clip.known_speaker:
            corpus_speakers[clip.corpus].add(clip.speaker)
    rng = random.Random(seed)
    return frozenset(
        speaker
        for speakers in corpus_speakers.values()
        if fraction and len(speakers) > 2
        for speaker in rng.sample(sorted(speakers), max(round(fraction * len(speakers)), 1))
    )


def _require_clips(dataset: Dataset, description: str) -> Dataset:
    trainable = dataset.select_trainable()
    if (count := len(trainable.clips)) < _MIN_CLIPS:
        raise ManifestError(f"training needs {_MIN_CLIPS} {description} with speech outside a test set, not {count}")
    return trainable


def _predict(network: Network, inputs: Floats) -> Floats:
    return network.predict_scores(torch.from_numpy(inputs)).numpy()
