"""Locks that need no daemon and no database, and are freed when their holder dies.

Start at `machine_lock.py`, which is `fusee.lock`. `wrapper.py` runs a command under locks for
`fusee lock`, and `files/` has the lock files themselves.
"""
