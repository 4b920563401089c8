"""A complete bundle around the stub encoder, with constructed weights in place of trained ones."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from cloud_trainer.bundle import Bank, Bundle, Layer, Network
from cloud_trainer.bundle.emotion_classifier import EmotionClassifierWeights
from cloud_trainer.bundle.speaker_normalization import SpeakerNormalizer
from edge_sdk.model import DiagonalGmm, DiarizationConfig, FeatureProjection, compute_profile, save_model_directory
from edge_sdk.model.config import EMOTION_NORMS
from edge_sdk.types import SCALES
from edge_sdk.vad import VadOptions
from export.encoder import Encoder
from export.migration import LinearMap, add_migration
from export.projection import build_projection_graph
from tests.support.stub_graphs import build_encoder_graph, build_vad_graph, get_output_maps
from tests.support.utterances import FEATURE_WIDTH, SIGNAL, get_speaker_embedding

FEATURE_STD = 0.5
DIARIZATION = DiarizationConfig(
    change_threshold=0.3, change_noise_s=0.3, identification_threshold=0.5, identification_scale=20.0
)
"""Fixed, so that tuning the defaults for a real encoder does not affect tests."""
NORMALIZATION_FRACTION = 0.5
"""A personal head subtracts this fraction of the enrolment's mean scores."""


@cache
def build_stub_bundle(*, encoder_version=1, score_offset=0.0, with_migration=None):
    """Return a bundle whose base head outputs an utterance's scores plus `score_offset`.

    `encoder_version` 2 decodes the same utterances into other feature and embedding spaces. `with_migration` adds an
    exact migration from the default bundle, and is the default for version 2. Bundles that differ only in
    `score_offset` share their encoder and space.
    """
    encoder = Encoder.from_graphs(
        vad=build_vad_graph(),
        network=build_encoder_graph(encoder_version),
        attributions=(),
        vad_options=VadOptions(),
        sources={},
    )
    encoder = replace(encoder, diarization=DIARIZATION)
    space = _build_space(encoder.id, get_output_maps(encoder_version)[0])
    layers, classifier = _build_layers(score_offset), _build_emotion_classifier()
    bundle = Bundle.assemble(
        encoder=encoder,
        space=space,
        bank=_build_bank(space, score_offset),
        base=Network("coordinates", layers, None, classifier),
        personal=Network("coordinates", layers, _build_speaker_normalizer(), classifier),
        scales=SCALES,
        corpora=(),
    )
    with_migration = encoder_version == 2 if with_migration is None else with_migration
    return _add_version_1_migration(bundle, encoder_version) if with_migration else bundle


def save_stub_model(directory, **options):
    """Write the device model of `build_stub_bundle(**options)` to `directory`, and return `directory`."""
    save_model_directory(directory, *build_stub_bundle(**options).export_device_model())
    return directory


def _add_version_1_migration(bundle, encoder_version):
    source = build_stub_bundle()
    feature_map, speaker_map = (
        LinearMap(0 * matrix[:, 0], matrix @ matrix.T, matrix, 0 * matrix[0])
        for matrix in get_output_maps(encoder_version)
    )
    options = {"feature_map": feature_map, "speaker_map": speaker_map, "source": source.export_device_model()}
    return Bundle(*add_migration(bundle.manifest, bundle.files, source.encoder.id, **options))


def _build_space(encoder_id, feature_map):
    """Return a space whose coordinates are version 1's features divided by `FEATURE_STD`."""
    zeros = np.zeros(feature_map.shape[1], np.float32)
    ubm = DiagonalGmm(np.full(10, 0.1), np.eye(10) / FEATURE_STD, np.full((10, 10), 0.25))
    graph = build_projection_graph(zeros, zeros + FEATURE_STD, feature_map.T)
    return FeatureProjection(encoder_id, {"space.onnx": graph, "background.json": ubm.to_json()})


def _build_layers(score_offset):
    """Return two layers that copy the last three coordinates, as relu(x) - relu(-x)."""
    signs = torch.cat([torch.eye(3), -torch.eye(3)], 1)
    hidden = Layer((torch.eye(FEATURE_WIDTH)[:, -3:] @ signs)[None], torch.zeros(1, 1, 6))
    return hidden, Layer(FEATURE_STD * signs.T[None], torch.full((1, 1, 3), float(score_offset)))


def _build_emotion_classifier():
    """Return a nearest-prototype classifier."""
    centroids = torch.tensor(list(EMOTION_NORMS.values()))
    return EmotionClassifierWeights(tuple(EMOTION_NORMS), 10 * centroids.T, -5 * centroids.square().sum(1))


def _build_speaker_normalizer():
    """Return a normalizer that treats every enrolment as everyday speech."""
    weights = torch.zeros(2, 3, 1), torch.zeros(1), torch.zeros(1), torch.tensor(20.0)
    return SpeakerNormalizer(torch.zeros(FEATURE_WIDTH), torch.tensor(NORMALIZATION_FRACTION), *weights)


def _build_bank(space, score_offset, speaker_count=10, row_count=12):
    rng, shape = np.random.default_rng(0), (speaker_count, row_count)
    embeddings = np.array([[get_speaker_embedding(index)] * row_count for index in range(speaker_count)])
    scores = rng.uniform(-0.6, 0.6, (*shape, 3))
    scores -= scores.mean(axis=1, keepdims=True)
    features = np.concatenate([embeddings, rng.uniform(-1, 1, (*shape, SIGNAL.content_width)), scores], axis=2)
    coordinates, durations = (features / FEATURE_STD).astype(np.float32), np.full(shape, 4, np.float32)
    speakers = tuple(f"stub/{index}" for index in range(speaker_count))
    return Bank(
        speakers,
        tuple(compute_profile(space, *rows) for rows in zip(coordinates, durations, strict=True)),
        np.full(speaker_count, row_count),
        np.concatenate(coordinates),
        np.concatenate(scores + score_offset).astype(np.float32),
        durations.ravel(),
        speakers[-2:],
    )
