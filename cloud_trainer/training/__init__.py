"""Trains a bundle on a labelled dataset, or adapts one to a few labels."""

from cloud_trainer.training.head import fit_network
from cloud_trainer.training.pipeline import compute_held_out_ccc, train_bundle
from cloud_trainer.training.recipe import PRESETS, Recipe, RecipeError, Simulation

__all__ = ["PRESETS", "Recipe", "RecipeError", "Simulation", "compute_held_out_ccc", "fit_network", "train_bundle"]
