"""The options that each decorator and `using` take, for type checkers.

`make docs` writes this file from `model/options.py`, with `tests/support/option_types.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, time, tzinfo
from os import PathLike
from typing import Any, Literal, TypedDict

import fusee
from fusee.model.declarations.retry import Policy
from fusee.model.jobs.resources import Resource
from fusee.timing.durations import Duration
from fusee.timing.fluent import When


class _OfRuns(TypedDict, total=False):
    """The job options that a schedule takes too."""

    queue: str | None
    hosts: str | Sequence[str] | None
    priority: int | None
    limit: int | None
    uses: str | Resource | Sequence[str | Resource] | None
    retry: int | Policy | Mapping[str, Any] | None
    timeout: Duration | None
    stall: Duration | None
    grace: Duration | None
    at_most_once: bool | None


class _OfJobs(_OfRuns, total=False):
    """All job options."""

    unique: bool | str | int | None
    unique_until: Literal["finished", "started"] | None
    rate: str | None
    ordered: bool | Literal["strict"] | None
    fair: bool | None
    debounce: Duration | None
    debounce_max: Duration | None
    secret: str | Sequence[str | int] | None
    key: Callable[..., object] | str | Sequence[str] | None


class _OfSchedules(TypedDict, total=False):
    """A time rule, and what happens at its times."""

    cron: str | None
    every: Duration | None
    start: datetime | str | None
    timezone: str | tzinfo | None
    between: str | Sequence[str | time | Sequence[str | time]] | None
    unless_between: str | Sequence[str | time | Sequence[str | time]] | None
    days: str | int | Iterable[str | int] | None
    reboot: bool | None
    enabled: bool | None
    each_host: bool | None
    description: str | None
    overlap: Literal["skip", "wait", "replace", "allow"] | None
    group: str | None
    missed: Literal["once", "skip", "all"] | None
    max_late: Duration | None
    stop_at: str | time | None
    on_error: Literal["backoff", "halt", "continue"] | None
    spread: Duration | None
    overdue: Duration | None
    notify: str | Callable[..., object] | Iterable[str | Callable[..., object]] | None
    alert_after: int | None
    ping: str | None
    mailto: str | None
    mail_on: Literal["output", "failure"] | None


class _OfLoops(TypedDict, total=False):
    """What a loop adds to a schedule."""

    workers: int | None
    idle: Duration | None


class CallOptions(_OfJobs, total=False):
    """For `using`."""

    delay: Duration | None
    at: datetime | str | None
    expires: Duration | datetime | None
    meta: Mapping[str, Any] | None
    connection: object | None
    after: fusee.Job | int | Iterable[fusee.Job | int] | None


class TaskOptions(_OfJobs, total=False):
    """For `app.task` and `app.action`."""

    name: str | None
    aliases: str | Iterable[str] | None
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None
    threaded: bool | None


class ScheduleOptions(_OfRuns, _OfSchedules, total=False):
    """For `app.schedule`."""

    name: str | None
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None
    threaded: bool | None
    when: When | None


class DataScheduleOptions(_OfRuns, _OfSchedules, total=False):
    """For `app.schedules.add`."""

    connection: object | None


class LoopOptions(ScheduleOptions, _OfLoops, total=False):
    """For `app.loop`."""


class PollOptions(_OfRuns, _OfSchedules, total=False):
    """For `app.poll`."""

    unique_until: Literal["finished", "started"] | None
    rate: str | None
    ordered: bool | Literal["strict"] | None
    fair: bool | None
    debounce: Duration | None
    debounce_max: Duration | None
    secret: str | Sequence[str | int] | None
    name: str | None
    aliases: str | Iterable[str] | None
    key: Callable[..., object] | str | Sequence[str] | None
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None
    threaded: bool | None


class CommandOptions(_OfJobs, _OfSchedules, _OfLoops, total=False):
    """For `app.command`."""

    cwd: str | PathLike[str] | None
    env: Mapping[str, str | PathLike[str]] | None
    env_file: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    inherit_env: bool | None
    shell: str | PathLike[str] | None
    user: str | None
    stdin: str | None
    resident: bool | None
    loop: int | None
    poll: str | Sequence[str | PathLike[str]] | None
    poll_key: str | Sequence[str] | None
    halt_exit: int | None


class PipelineOptions(_OfJobs, _OfSchedules, total=False):
    """For `app.pipeline`."""


class NodeOptions(TypedDict, total=False):
    """For `app.run`."""

    workers: int | None
    queues: str | Sequence[str] | None
    labels: str | Sequence[str] | None
    concurrency: int | None
    drain: bool | None
    duration: Duration | None
    shutdown_timeout: Duration | None
    allow_stored_commands: bool | None
    spawn: bool | None
    max_jobs: int | None
    max_memory: str | int | None
    idle_timeout: Duration | None
    lease: Duration | None
    freeze_limit: Duration | None
    keep_done: Duration | None
    keep_failed: Duration | None
    keep_rows: int | None
    detach: bool | None
    pidfile: str | PathLike[str] | None
    log_file: str | PathLike[str] | None
    log_format: Literal["text", "json"] | None
    log_size: str | int | None
    reload: bool | None
    companions: Sequence[Sequence[str]] | None
