"""Locks that hold across the machines that share a database.

`lock.py` is `app.lock`. It gets the lock through `acquisition.py` and keeps it through `lease.py`.
`liveness.py` and `expiry.py` tell when a holder is gone.
"""
