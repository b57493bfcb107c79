"""Commands that read or write a crontab or a TOML file."""
