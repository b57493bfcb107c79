"""Locks that hold across the machines that share a database."""
