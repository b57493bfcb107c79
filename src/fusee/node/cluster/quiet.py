"""Waits until the hosts that are in maintenance have fallen quiet."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fusee.errors import FuseeError
from fusee.model.nodes.hosts import EVERY_HOST, check_host
from fusee.node.cluster.lease_expiry import LeaseExpiry
from fusee.node.cluster.membership import is_gone
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import live_nodes, queue_queries
from fusee.store.queries.queue_queries import RunningJob
from fusee.system.clock import lease_clock

_POLL_SECONDS = 0.1
_NOTICE_SECONDS = 3.0  # A node that is at work sees a pause well within this time.


class Activity(NamedTuple):
    is_paused: bool
    unaware_nodes: list[int]  # They have not yet said that they have stopped claiming.
    jobs: list[RunningJob]


def _read(db: Session, database: Database, host: str | None, leases: LeaseExpiry) -> Activity:
    live = live_nodes.read(db, database.app, partial(is_gone, database))
    # A lease that has run out proves nothing just after an outage, when frozen jobs go on.
    dead = leases.see(live.nodes, live.now, lease_clock()) if db.dialect.is_server else set()
    maintenance = live.coverage.maintenance
    nodes = {
        node.id: settings
        for node in live.nodes
        if host in (None, (settings := node.settings).host) and node.id not in dead
    }
    # The jobs are read last: a node that had said so by then has claimed nothing since.
    return Activity(
        is_paused=maintenance.is_on(maintenance.period_of(host or EVERY_HOST)),
        unaware_nodes=[node for node, settings in nodes.items() if not settings.is_paused],
        jobs=[job for job in queue_queries.running_jobs(db, database.app) if job.node in nodes],
    )


def wait(
    database: Database,
    host: str | None,
    own_job: int | None = None,
    tell: Callable[[Activity], None] = lambda activity: None,
) -> None:
    """Returns once nothing runs on the host, or with None on any, and nothing can start there.

    A job that is itself the caller, such as a deploy script, is not waited for. `tell` is called
    whenever what is waited for has changed.
    """
    host = None if host is None else check_host(host, "The host")
    caller = str(own_job or os.environ.get("FUSEE_JOB_ID"))
    leases = LeaseExpiry()
    told = None
    began = time.monotonic()
    while True:
        activity = database.read(lambda db: _read(db, database, host, leases))
        if not activity.is_paused:
            raise FuseeError(
                "The maintenance ended before the running jobs did, and jobs start again. "
                "Pause again, for longer."
            )
        jobs = [job for job in activity.jobs if str(job.id) != caller]
        if not (jobs or activity.unaware_nodes):
            return
        is_slow = time.monotonic() - began > _NOTICE_SECONDS
        news = activity._replace(jobs=jobs, unaware_nodes=activity.unaware_nodes if is_slow else [])
        if news != told:
            told = news
            tell(news)
        time.sleep(_POLL_SECONDS)
