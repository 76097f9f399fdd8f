"""Parsing, scanning, reading, writing and recovering MCAP files."""
