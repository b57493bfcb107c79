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


class _Home(NamedTuple):
    store: Database


class ClusterCommandLock(ClusterLock):
    def descriptors(self) -> list[int]:
        return [self._current_lease().liveness_file.fd]

    def deadline(self) -> float:
        return self._current_lease().safe_until - lease_clock() + time.monotonic()

    def variables(self) -> dict[str, str]:
        return {"FUSEE_LOCK_TOKEN": str(self.token)}

    def orphaned(self, pid: int) -> None:
        pass  # nobody renews it now, so the command has until the last deadline


def names_database(target: Target) -> bool:
    return bool(target.app or target.db or os.environ.get("FUSEE_DB"))


def cluster_lock(options: Options, settings: dict[str, str]) -> ClusterCommandLock:
    target = Target(**settings)
    if not names_database(target):  # each machine would use a file of its own, and exclude nobody
        raise UsageError(
            "--cluster needs the database that the machines share. Write "
            "`fusee --db URL lock --cluster ...`, or set FUSEE_DB."
        )
    home = _Home(target.database())
    return ClusterCommandLock(home, options.name, replace=options.replace, lease=options.lease)
