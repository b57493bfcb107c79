"""How many cores this process can use."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """The cores that it may run on, or fewer if a container or a service has a CPU quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    quota = cpu_quota()
    return cores if quota is None else min(cores, math.ceil(quota))


@cache
def cpu_quota(root: Path = Path("/")) -> float | None:
    """The lowest quota, in cores, of this process's cgroup and of the cgroups above it."""
    try:
        folders = list(_cgroup_folders(root))
    except OSError:  # Only Linux has these files.
        return None
    quotas = [quota for folder in folders if (quota := _quota_in(folder))]
    return min(quotas, default=None)


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """The folder of this process's cgroup and each one above it, for cgroup v1 and v2."""
    cgroups = _own_cgroups(root)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind, _, options = file_system.split(" ", 2)
        if kind == "cgroup2":
            cgroup = cgroups.get("")
        elif kind == "cgroup" and "cpu" in options.split(","):
            cgroup = cgroups.get("cpu")
        else:
            continue
        # A container often has only its own part of the hierarchy mounted.
        mounted_part, mount_point = mount.split(" ")[3:5]
        if cgroup and cgroup.is_relative_to(mounted_part):
            inside = cgroup.relative_to(mounted_part)
            for level in (inside, *inside.parents):
                yield root / mount_point.lstrip("/") / level


def _own_cgroups(root: Path) -> dict[str, PurePosixPath]:
    """This process's cgroup for each v1 controller. That of v2 is under the empty name."""
    cgroups = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            cgroups[controller] = PurePosixPath(path)
    return cgroups


def _quota_in(folder: Path) -> float | None:
    try:
        if (folder / "cpu.max").exists():
            quota, period = (folder / "cpu.max").read_text().split()
        else:
            quota = (folder / "cpu.cfs_quota_us").read_text().strip()
            period = (folder / "cpu.cfs_period_us").read_text().strip()
    except OSError:  # The CPU controller is not enabled at this level.
        return None
    if quota in ("max", "-1"):
        return None
    return int(quota) / int(period)


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="surrogateescape").rstrip("\n").split("\n")
