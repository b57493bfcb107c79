"""Reads fusee.toml."""
