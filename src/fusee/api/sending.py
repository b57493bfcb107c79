"""Checks calls, and stores them as jobs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fusee.api.job import Job
from fusee.api.machinery.app_core import AppCore
from fusee.api.machinery.default_connection import chosen_connection
from fusee.api.machinery.storing import Storing
from fusee.errors import ArgumentError, UsageError
from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.calls.keys import CallKeys
from fusee.model.calls.new_jobs import NewJobs
from fusee.model.calls.signature import Signature
from fusee.model.declarations import registry
from fusee.model.declarations.handler import Handler
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import ONE_STATEMENT
from fusee.store.jobs import barriers
from fusee.store.jobs.arrivals import add_jobs
from fusee.store.jobs.insert import INLINE, Draft
from fusee.timing.typed import shown

Call = tuple[Sequence[Any], Mapping[str, Any]]  # The positional and the keyword arguments.
_OPTIONS = (*opts.JOB, *opts.CALL, "connection", "after")


class Prepared(NamedTuple):
    """Calls that have been checked and encoded."""

    payloads: list[str]
    keys: list[CallKeys]  # There is one for each payload, or none if no rule needs them.


class Sender:
    """One task with one set of options. Without a handler, the task is known only by name."""

    def __init__(
        self, app: AppCore, name: str, handler: Handler | None, given: Mapping[str, Any]
    ) -> None:
        self.app = app
        self.name = name
        self._handler = handler
        self._signature = handler.signature if handler else Signature(name)
        options = dict(given)
        self.has_own_key = "key" in options
        if handler and self.has_own_key:
            handler = self._handler = handler.with_key(options.pop("key"))
        self._connection = options.pop("connection", ...)
        self.after = _job_ids(options.pop("after", None))
        self._task = handler.full_spec() if handler else None
        self._options = opts.parse(options, _OPTIONS)
        self.draft = Draft(app.name, name, self._task, self._options)
        self._needs_keys = bool(
            self.draft.options.get("unique")
            or self.draft.gate
            or (handler and (self.draft.needs_arrival or (handler.key and handler.spec.batch)))
        )
        if self.after:
            self.refuse_unique()

    def refuse_unique(
        self, also: str = "wait for other jobs, since a duplicate would not wait for them"
    ) -> None:
        if self.draft.options.get("unique"):
            raise UsageError(
                f"A job of {self.name} cannot be unique and also {also}; add using(unique=False)."
            )

    @property
    def result_signature(self) -> Signature:
        return self._handler.result_signature if self._handler else self._signature

    def prepare(self, call: Call) -> Prepared:
        return Prepared(
            [self._signature.encode(*call)], [self._keys(*call)] if self._needs_keys else []
        )

    def _keys(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallKeys:
        options = self.draft.options
        if self._handler:
            return self._handler.keys(self.app.name, options, args, kwargs)
        if options["unique"] is True:  # Only the task's signature says which calls are equal.
            return CallKeys()
        return CallKeys(unique=keys.unique_key(self.app.name, self.name, options["unique"]))

    def connection(self) -> Any:
        if registry.loading and registry.loading[-1].is_script:
            raise UsageError(
                "It enqueues a job when it is imported, and workers import it again. "
                'Put that under `if __name__ == "__main__":`.'
            )
        return chosen_connection(self.app, self._connection)

    def insert(self, db: Session, prepared: Prepared) -> list[int]:
        barriers.check_exist(db, self.app.name, self.after)
        ids = add_jobs(db, self.draft, *prepared, has_dependencies=bool(self.after))
        if self.after:
            barriers.attach(db, ids, fresh=(), older=self.after)
            barriers.look_up(db, self.app.name, self.after)
        return ids

    def new_jobs(self, prepared: Prepared) -> NewJobs:
        return NewJobs(self.name, self._task, self._options, self.after, *prepared)

    def on(self, connection: Any) -> "Sender":
        changed = object.__new__(Sender)
        vars(changed).update(vars(self), _connection=connection)
        return changed

    def send(self, call: Call) -> Job:
        return self.store(self.prepare(call), self.connection())[0]

    async def send_async(self, call: Call) -> Job:
        return (await self.store_async(self.prepare(call), self.connection()))[0]

    def store(self, prepared: Prepared, connection: Any) -> list[Job]:
        if not prepared.payloads:
            return []
        [ids] = self._storing(prepared, connection).run()
        return [Job(self.app, job) for job in ids]

    async def store_async(self, prepared: Prepared, connection: Any) -> list[Job]:
        if not prepared.payloads:
            return []
        [ids] = await self._storing(prepared, connection).run_async()
        return [Job(self.app, job) for job in ids]

    def _storing(self, prepared: Prepared, connection: Any) -> Storing:
        small = (
            len(prepared.payloads) <= ONE_STATEMENT and max(map(len, prepared.payloads)) <= INLINE
        )
        single = small and not (prepared.keys or self.after)
        stages = [[self.new_jobs(prepared)]]
        return Storing(self.app, stages, connection, single, lambda db: [self.insert(db, prepared)])

    def prepare_many(self, calls: Iterable[Mapping[str, Any]]) -> Prepared:
        payloads, call_keys = [], []
        encode = self._signature.encode_named
        for call in calls:  # Each is encoded at once, as a generator may change what it yielded.
            kwargs = call if type(call) is dict else self._as_dict(call)
            payloads.append(encode(kwargs))
            if self._needs_keys:
                call_keys.append(self._keys((), kwargs))
        return Prepared(payloads, call_keys)

    def _as_dict(self, call: object) -> dict[str, Any]:
        if not isinstance(call, Mapping):
            raise ArgumentError(
                f"enqueue_many of {self.name} got {shown(call)}; it takes one dict of keyword "
                "arguments for each job."
            )
        return dict(call)


def check_call(args: object, kwargs: object) -> Call:
    args = () if args is None else args
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping | None):
        raise ArgumentError(
            f"args is {shown(args)} and kwargs is {shown(kwargs)}; "
            "args takes a list, and kwargs a dict."
        )
    return args, dict(kwargs or {})


def _job_ids(after: object) -> list[int]:
    if after is None:
        return []
    given = list(after) if isinstance(after, Iterable) else [after]
    ids: list[Any] = [job.id if isinstance(job, Job) else job for job in given]
    if not all(type(job) is int and 0 < job < 1 << 62 for job in ids):
        raise UsageError(f"after is {shown(after)}; give a job, or a list of jobs or of their ids.")
    return ids
