"""A recipe either trains a valid head or raises `RecipeError`."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cloud_trainer.personalization import Personalizer
from cloud_trainer.training import Recipe, RecipeError, Simulation, train_bundle
from edge_sdk.model import Head, ProjectedFeatures

SIMULATIONS = st.fixed_dictionaries(
    {"min_steps": st.sampled_from([1, 3])},
    optional={
        "users": st.sampled_from([0, 1, 500]),
        "enrolment_clips": st.sampled_from([1, 40]),
        "personalized_share": st.sampled_from([0.0, 1.0]),
        "baseline_share": st.sampled_from([0.0, 1.0]),
        "moved_share": st.sampled_from([0.0, 1.0]),
    },
)
RECIPES = st.fixed_dictionaries(
    {"epochs": st.sampled_from([1, 2]), "units": st.sampled_from([(8,), (1,), (8, 4, 4)])},
    optional={
        "dimensions": st.sampled_from([11, 16, 5000]),
        "mood_axes": st.booleans(),
        "reads": st.sampled_from(["coordinates", "standardised"]),
        "tower_per_scale": st.booleans(),
        "batch_norm": st.booleans(),
        "dropout": st.sampled_from([0.0, 0.95]),
        "optimizer": st.sampled_from(["adamw", "sgd"]),
        "learning_rate": st.sampled_from([1e-9, 0.1, 1.0, 1e6]),
        "batch_size": st.sampled_from([8, 9, 10_000]),
        "held_out_share": st.sampled_from([0.0, 0.5]),
    },
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reads": "standardised"}, "needs simulation=None"),
        ({"reads": "features"}, "one of coordinates, standardised"),
        ({"batch_size": 1}, "batch_size must be between 8"),
        ({"dimensions": 10}, "dimensions must be between 11"),
        ({"dropout": 1.0}, "dropout must be between 0"),
        ({"learning_rate": float("nan")}, "learning_rate must be between"),
        ({"learning_rate": 1e6}, "learning_rate must be between"),
        ({"units": ()}, "at least one layer"),
    ],
)
def test_an_invalid_recipe_is_rejected(options, message):
    with pytest.raises(RecipeError, match=message):
        Recipe(**options)


@pytest.fixture(scope="module")
def train_on_subset(training_set):
    subset = training_set.filter_clips(set(training_set.clips[::4]).__contains__)
    return lambda recipe: train_bundle(subset, recipe)


@settings(max_examples=25, phases=[Phase.generate])
@given(recipe=RECIPES, simulation=st.none() | SIMULATIONS)
def test_any_valid_recipe_trains_heads_that_the_sdk_loads(train_on_subset, recipe, simulation):
    try:
        bundle = train_on_subset(Recipe(**recipe, simulation=simulation and Simulation(**simulation)))
    except RecipeError:
        return
    personalizer, projection = Personalizer(bundle), ProjectedFeatures(bundle.bank.inputs, bundle.bank.inputs)
    for graph in (bundle.export_base_head(), personalizer.head(*personalizer.fit(bundle.bank.profiles[:1]))):
        assert (np.abs(Head(graph, bundle.manifest.bundle_id)(projection)) <= 1).all()
