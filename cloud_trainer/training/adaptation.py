"""Supervised domain adaptation of a bundle's heads to a few minutes of labelled speech."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Final, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cloud_trainer.bundle import Bank, Bundle, Layer, Network, build_bank
from cloud_trainer.bundle.bank import compute_head_inputs, compute_speaker_profile
from cloud_trainer.bundle.network import join_towers, stack_towers
from cloud_trainer.corpora import Clip, Corpus, ManifestError
from cloud_trainer.features import Dataset, Utterance
from cloud_trainer.metrics import compute_ccc_loss
from cloud_trainer.progress import ProgressCallback, ignore_progress
from cloud_trainer.training.cross_validation import MIN_RATINGS, ValidationResult, make_folds, validate_adaptation
from cloud_trainer.training.labels import get_speaker_key
from cloud_trainer.training.loop import fork_seeded_rng, run_optimizer_steps
from edge_sdk.errors import ModelError
from edge_sdk.types import SCALES, Floats

# Selected by leave-one-corpus-out validation on the training corpora.
_EPOCHS: Final = 30
_STEP_BOUNDS: Final = (60, 300)
_BATCH_SIZE: Final = 128
_LEARNING_RATE: Final = 3e-3
_L2_PENALTY: Final = 20.0
"""The L2 penalty for one row. It is divided by the row count, as in the SVM's sum of losses."""
_INPUT_NOISE_STD: Final = 0.6
"""Added to the inputs, whose RMS is 1, against overfitting."""
_LABEL_SCALE: Final = 1.2
"""Scales the labels about their mean, since unseen speakers' scores have less variance than the training rows'."""


@dataclass(frozen=True)
class AdaptationResult:
    """An adapted bundle, with the cross-validation results of its heads."""

    bundle: Bundle
    results: Mapping[str, Sequence[ValidationResult]]
    """For the base head, and for the personal one where the bundle has both."""
    clip_count: int
    """The clips that had speech and a rating."""
    by_speaker: bool
    """Whether the folds were speaker-disjoint."""
    seen_speakers: tuple[str, ...]
    """The speakers who were already in the bank, and are not added again."""


class LabelledRows(NamedTuple):
    """The head's inputs and targets, with one row for each clip."""

    inputs: Tensor
    labels: Tensor
    statistics: Tensor
    """The mean and the standard deviation in the profile of the clip's speaker."""

    def take(self, rows: Tensor) -> LabelledRows:
        return LabelledRows(*(part[rows] for part in self))

    def compute_first_bias(self, network: Network) -> Tensor:
        """Return each row's first bias with its own speaker's normalization, in shape (towers, rows, units)."""
        return network.fold_normalization(self.statistics)[:, :, 0].transpose(0, 1)

    def predict_scores(self, network: Network) -> Tensor:
        return network.predict_scores(self.inputs, self.compute_first_bias(network))


def check_corpora(corpora: Sequence[Corpus]) -> None:
    """Raise `ManifestError`, before any audio is read, if there are too few ratings for a significant gain."""
    _check_rating_count((clip for corpus in corpora for clip in corpus.clips if clip.split != "test"), "clips")


def adapt_bundle(
    bundle: Bundle, dataset: Dataset, *, seed: int = 0, on_progress: ProgressCallback = ignore_progress
) -> AdaptationResult:
    """Fine-tune a bundle's heads on labelled clips, on each scale where cross-validation shows a gain.

    Args:
        bundle: The bundle to start from. Its space is kept, so users' profiles stay valid.
        dataset: The clips, with the features of the bundle's encoder. Test clips and those without speech are unused.
        seed: The seed of the folds, the batches and the noise.
        on_progress: Called after each fold.

    Returns:
        The new bundle, and a validation result for each head and scale.

    Raises:
        ManifestError: No scale has 20 usable ratings.
        ModelError: The features are another encoder's.
    """
    if dataset.encoder != bundle.encoder:
        expected, actual = (f"{encoder.name} {encoder.id}" for encoder in (bundle.encoder, dataset.encoder))
        raise ModelError(f"the bundle needs features of {expected}, not of {actual}")
    dataset = dataset.select_trainable()
    _check_rating_count(dataset.clips, "clips with speech")
    labelled = build_labelled_rows(dataset, bundle)
    usable = labelled.labels.isfinite().any(1)  # the other clips only add to their speakers' profiles
    labelled, clips = labelled.take(usable), [clip for clip, use in zip(dataset.clips, usable, strict=True) if use]
    folds = make_folds(clips, seed=seed)

    heads = {"base": bundle.base} | ({} if bundle.personal is bundle.base else {"personal": bundle.personal})
    results = {}
    for name, network in heads.items():
        with fork_seeded_rng(seed):
            heads[name], results[name] = _adapt_head(network, labelled, folds.indices, name, on_progress)

    served = "personal" if "personal" in heads else "base"
    adapted_scales = {each.scale for head in results.values() for each in head if not each.rejection_reason}
    adapted = Bundle.assemble(
        encoder=bundle.encoder,
        space=bundle.space,
        bank=_extend_bank(bundle, heads[served], dataset, [not each.rejection_reason for each in results[served]]),
        base=heads["base"],
        personal=heads[served],
        scales=[scale for scale in SCALES if scale in adapted_scales or scale in bundle.manifest.scales],
        corpora=list(dict.fromkeys([*bundle.manifest.corpora, *dataset.attributions])),
    )
    seen_speakers = sorted({clip.speaker for clip in clips}.intersection(bundle.bank.speakers))
    return AdaptationResult(adapted, results, len(clips), folds.by_speaker, tuple(seen_speakers))


def _check_rating_count(clips: Iterable[Clip], description: str) -> None:
    count = int(np.isfinite(np.reshape([clip.labels for clip in clips], (-1, len(SCALES)))).sum(axis=0).max())
    if count < MIN_RATINGS:
        raise ManifestError(
            f"adapting needs {MIN_RATINGS} {description} rated on one scale, outside a test set, not {count}"
        )


def _adapt_head(
    network: Network, labelled: LabelledRows, folds: Tensor, name: str, on_progress: ProgressCallback
) -> tuple[Network, list[ValidationResult]]:
    task, tests = f"{name.capitalize()} head", [folds == fold for fold in range(int(folds.max()) + 1)]
    held_out = torch.empty_like(labelled.labels)
    for done, test in enumerate(tests):
        on_progress(task, done, len(tests) + 1)
        held_out[test] = labelled.take(test).predict_scores(_tune(network, labelled.take(~test)))
    results = validate_adaptation(labelled.predict_scores(network), held_out, labelled.labels)
    adapted = [each.rejection_reason is None for each in results]
    accepted = labelled._replace(labels=labelled.labels.where(torch.tensor(adapted), torch.nan))
    result = _combine_by_scale(network, _tune(network, accepted), adapted) if any(adapted) else network
    on_progress(task, len(tests) + 1, len(tests) + 1)
    return result, results


def build_labelled_rows(dataset: Dataset, bundle: Bundle) -> LabelledRows:
    """Convert clips that all have speech. As in training, a corpus's unknown speakers share one profile."""
    utterances = dataset.originals
    speakers = [get_speaker_key(clip) for clip in dataset.clips]
    speaker_utterances: dict[tuple[str, str], list[Utterance]] = {}
    for speaker, utterance in zip(speakers, utterances, strict=True):
        speaker_utterances.setdefault(speaker, []).append(utterance)
    profiles = {speaker: compute_speaker_profile(bundle.space, group) for speaker, group in speaker_utterances.items()}
    arrays = (
        compute_head_inputs(bundle.space, bundle.base.input_name, utterances),
        [clip.labels for clip in dataset.clips],
        [(profiles[speaker].mean, profiles[speaker].std) for speaker in speakers],
    )
    return LabelledRows(*(torch.from_numpy(np.array(array, np.float32)) for array in arrays))


def _tune(network: Network, labelled: LabelledRows) -> Network:
    """Minimize 1 - CCC + penalty * |weights - original|² / 2: the adaptive SVM's objective, with a CCC loss."""
    rows, label_means = len(labelled.labels), labelled.labels.nanmean(0)
    labelled = labelled._replace(labels=label_means + _LABEL_SCALE * (labelled.labels - label_means))
    steps = int(np.clip(_EPOCHS * rows / _BATCH_SIZE, *_STEP_BOUNDS))
    deltas = [Layer(*(torch.zeros_like(part, requires_grad=True) for part in layer)) for layer in network.layers]
    optimizer = torch.optim.Adam(chain(*deltas), _LEARNING_RATE, weight_decay=_L2_PENALTY / rows, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 5, 1) * (1 - step / steps))

    def apply_deltas() -> Network:
        layers = (Layer(*map(torch.add, *pair, strict=True)) for pair in zip(network.layers, deltas, strict=True))
        return replace(network, layers=tuple(layers))

    def compute_loss() -> Tensor:
        batch, current = labelled.take(torch.randint(rows, (_BATCH_SIZE,))), apply_deltas()
        hidden = current.compute_hidden(
            batch.inputs + _INPUT_NOISE_STD * torch.randn_like(batch.inputs), batch.compute_first_bias(current)
        )
        scores = join_towers(current.layers[-1](hidden))
        losses = compute_ccc_loss(scores, batch.labels)
        # A negative CCC rises toward 0 as the scores' mean diverges, so the squared error is added there.
        errors = ((scores - batch.labels.nan_to_num()) * batch.labels.isfinite()).square().mean(0)
        return (losses + errors * (losses > 1)).sum()

    run_optimizer_steps((compute_loss() for _ in range(steps)), optimizer, schedule)
    with torch.no_grad():
        return apply_deltas()


def _combine_by_scale(original: Network, tuned: Network, adapted: Sequence[bool]) -> Network:
    """Return a network that equals `tuned` on the `adapted` scales, and `original` on the others."""
    if len(set(adapted)) == 1:
        return tuned if adapted[0] else original
    return stack_towers([tuned if use else original for use in adapted])


def _extend_bank(bundle: Bundle, personal: Network, dataset: Dataset, adapted: Sequence[bool]) -> Bank:
    """Return the bank with the new speakers added, with their labels on the `adapted` scales.

    The old speakers' labels are shifted as their scores were, or fine-tuning on them would undo the adaptation.
    """
    old = bundle.bank
    new = build_bank(
        dataset.filter_clips(lambda clip: clip.speaker not in old.speakers), bundle.space, personal.input_name
    )
    shifted = (old.labels + _score_bank(old, personal) - _score_bank(old, bundle.personal)).clip(-1, 1)
    return replace(
        old,
        speakers=old.speakers + new.speakers,
        profiles=old.profiles + new.profiles,
        counts=np.concatenate([old.counts, new.counts]),
        inputs=np.concatenate([old.inputs, new.inputs]),
        labels=np.concatenate([np.where(adapted, shifted, old.labels), np.where(adapted, new.labels, np.nan)]),
        seconds=np.concatenate([old.seconds, new.seconds]),
    )


def _score_bank(bank: Bank, network: Network) -> Floats:
    """Score each bank row with its own speaker's normalization."""
    scores = np.empty_like(bank.labels)
    for profile, end, count in zip(bank.profiles, bank.counts.cumsum(), bank.counts, strict=True):
        rows = slice(end - count, end)
        (bias,) = network.compute_first_bias([profile])
        scores[rows] = network.predict_scores(torch.from_numpy(bank.inputs[rows]), bias).numpy()
    return scores
