"""Turns an app module, a TOML file or a crontab into declarations."""
