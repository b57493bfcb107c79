"""Locks that need no daemon and no database, and are freed when their holder dies."""

from fusee.locks.local.holder import Holder, LockError, LockHeld
from fusee.locks.local.listing import HeldLock, held_locks
from fusee.locks.local.machine_lock import lock
from fusee.locks.local.single import single_instance

__all__ = ["HeldLock", "Holder", "LockError", "LockHeld", "held_locks", "lock", "single_instance"]
