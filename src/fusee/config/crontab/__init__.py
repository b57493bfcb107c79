"""Reads crontabs as cron would."""
