"""The lock of `fusee lock --cluster`."""

import os
import time
from typing import NamedTuple

from fusee.cli.lock_options import Options
from fusee.config.target import Target
from fusee.errors import UsageError
from fusee.locks.cluster.lock import ClusterLock
from fusee.store.database import Database
from fusee.system.clock import lease_clock


class _StoreOwner(NamedTuple):
    """Stands in for an `App`, of which a cluster lock needs only the store."""

    store: Database


class ClusterCommandLock(ClusterLock):
    def descriptors(self) -> list[int]:
        return [self._current_lease().liveness_file.fd]

    def deadline(self) -> float:
        return self._current_lease().safe_until - lease_clock() + time.monotonic()

    def variables(self) -> dict[str, str]:
        return {"FUSEE_LOCK_TOKEN": str(self.token)}

    def orphaned(self, pid: int) -> None:
        pass  # Nobody renews the lease now, so the command has until the last deadline.


def names_database(target: Target) -> bool:
    return bool(target.app or target.db or os.environ.get("FUSEE_DB"))


def cluster_lock(options: Options, settings: dict[str, str]) -> ClusterCommandLock:
    target = Target(**settings)
    if not names_database(target):
        # Each machine would use a file of its own, and so exclude nobody.
        raise UsageError(
            "--cluster needs the database that the machines share. Write "
            "`fusee --db URL lock --cluster ...`, or set FUSEE_DB."
        )
    owner = _StoreOwner(target.database())
    return ClusterCommandLock(owner, options.name, replace=options.replace, lease=options.lease)
