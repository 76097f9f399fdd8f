"""The dehazer, its temporal state, and the synchronisation of colour with depth."""
