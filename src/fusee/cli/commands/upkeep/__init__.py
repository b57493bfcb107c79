"""Commands that watch over an installation and its database."""
