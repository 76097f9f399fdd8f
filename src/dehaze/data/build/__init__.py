"""Dataset builders: frame extraction from recordings, and haze synthesis."""
