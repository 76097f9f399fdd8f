"""Synthesis of clear scenes, depth, haze and overlays, for training, datasets and simulation."""
