"""Connections to a SQLite file.

They use the standard library, since a second copy of SQLite would drop the user's locks.
"""
