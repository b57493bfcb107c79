"""Reads for people and programs. Nothing here changes a row."""
