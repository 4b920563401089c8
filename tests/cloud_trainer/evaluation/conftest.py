import pytest

from cloud_trainer.evaluation import Harness, load_speakers
from cloud_trainer.training import Recipe
from tests.cloud_trainer.synthetic_corpus import write_speaker


@pytest.fixture(scope="package")
def speaker_clips(tmp_path_factory):
    """The clips of three speakers of the corpus "first", and of two of "second". An everyday enrolment has 28 s."""
    directory = tmp_path_factory.mktemp("corpora")
    corpora = ["first"] * 3 + ["second"] * 2
    return [write_speaker(directory, name, index, duration_s=4, offset_std=0.15) for index, name in enumerate(corpora)]


@pytest.fixture(scope="package")
def harness(stub_bundle, speaker_clips):
    return Harness(stub_bundle, load_speakers([c for clips in speaker_clips for c in clips], stub_bundle.encoder))


@pytest.fixture(scope="package")
def recipe(stub_bundle, tmp_path_factory):
    stub_bundle.encoder.save(directory := tmp_path_factory.mktemp("encoder"))
    return Recipe(encoder=str(directory), versions=1, dimensions=32, units=(32,), epochs=3, learning_rate=0.01)
