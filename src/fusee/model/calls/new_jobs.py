"""Checked calls as plain data, which any process can store without the tasks' code."""

from typing import Any

from msgspec import Struct

from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.tasks import TaskSpec


class NewJobs(Struct, array_like=True):
    """Calls of one task with one set of options."""

    name: str
    task: TaskSpec | None  # None if it is known only by its name
    options: dict[str, Any]  # those that the caller gave
    after: list[int]
    payloads: list[str]
    keys: list[CallKeys]


# Each stage waits for the one before it. A plain enqueue is a single stage.
Stages = list[list[NewJobs]]
StoredIds = list[list[int]]  # The ids of the jobs in each stage.


def older_jobs(stages: Stages) -> list[int]:
    """The jobs that were named with `after`."""
    return sorted({job for stage in stages for jobs in stage for job in jobs.after})
