"""Locks, a scheduler and a durable job queue."""
