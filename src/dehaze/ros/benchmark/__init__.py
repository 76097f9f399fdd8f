"""The simulated camera, and the end-to-end benchmark and demo that use it."""
