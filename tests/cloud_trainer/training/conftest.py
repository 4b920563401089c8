from dataclasses import replace

import pytest

from cloud_trainer.evaluation import load_speakers
from cloud_trainer.features import load_dataset
from cloud_trainer.training import Recipe, train_bundle
from tests.cloud_trainer.synthetic_corpus import build_corpus, map_clips, write_speaker


def invert_labels(clip):
    """Simulate a domain in which every trained bundle starts with a negative CCC."""
    return replace(clip, labels=tuple(-label for label in clip.labels))


@pytest.fixture(scope="package")
def recipe():
    return Recipe(versions=1, dimensions=32, units=(64,), epochs=3, learning_rate=0.01)


@pytest.fixture(scope="package")
def dataset(stub_bundle, tmp_path_factory):
    directory = tmp_path_factory.mktemp("acted")
    corpus = build_corpus(*(write_speaker(directory, "acted", index) for index in range(10)))
    return load_dataset([corpus], stub_bundle.encoder)


@pytest.fixture(scope="package")
def everyday(stub_bundle, tmp_path_factory):
    directory = tmp_path_factory.mktemp("everyday")
    speakers = (write_speaker(directory, "everyday", index, emotions=["neutral"] * 3) for index in range(12))
    return load_dataset([build_corpus(*speakers)], stub_bundle.encoder)


@pytest.fixture(scope="package")
def training_set(dataset):
    return dataset.filter_clips(lambda clip: clip.speaker < "acted-06")


@pytest.fixture(scope="package")
def test_set(dataset):
    return dataset.filter_clips(lambda clip: clip.speaker >= "acted-08")


@pytest.fixture(scope="package")
def trained(training_set, recipe):
    return train_bundle(training_set, recipe)


@pytest.fixture(scope="package")
def adaptation_set(dataset):
    return map_clips(dataset.filter_clips(lambda clip: clip.speaker in ("acted-06", "acted-07")), invert_labels)


@pytest.fixture(scope="package")
def domain_speakers(test_set):
    """Unseen speakers from the domain of `adaptation_set`."""
    return load_speakers(list(map(invert_labels, test_set.clips)), test_set.encoder)
