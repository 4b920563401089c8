from dataclasses import replace

import pytest

from cloud_trainer.corpora import read_manifests
from cloud_trainer.studies import StudyContext, StudyOptions
from cloud_trainer.training import PRESETS


@pytest.fixture(scope="session")
def small_corpus(corpora):
    """A third of EmoDB: ten speakers, of whom the first fold has two."""
    (emodb,) = read_manifests([corpora / "emodb"])
    return replace(emodb, clips=emodb.clips[::3])


@pytest.fixture(scope="session")
def small_recipe():
    """The paper's preset with a small network."""
    changes = {"reads": "coordinates", "dimensions": 16, "optimizer": "adamw", "learning_rate": 0.03}
    return replace(PRESETS["paper"], units=(32,), epochs=8, **changes)


@pytest.fixture(scope="session")
def small_context(small_corpus, small_recipe, tmp_path_factory):
    options = StudyOptions(recipe=small_recipe, trials=1, rounds=1, coarse=True, weighting="global")
    return StudyContext([small_corpus], options, tmp_path_factory.mktemp("steps"))
