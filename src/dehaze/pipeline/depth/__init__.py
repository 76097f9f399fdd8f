"""Pairing of colour frames with depth, and validation of that depth."""
