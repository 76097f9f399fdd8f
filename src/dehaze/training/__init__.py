"""Recipes, losses and the training loop."""

DEFAULT_ENSEMBLE_WEIGHT = 0.3
"""The default weight of a network in the ensemble with its partner."""
