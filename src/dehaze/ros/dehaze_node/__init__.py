"""The dehazing lifecycle node."""
