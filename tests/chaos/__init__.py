"""The fault runner: `python -m chaos`. docs/promises.md describes its method."""
