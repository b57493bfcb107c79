"""Sends a job's requests to its node, which commits them in its next turn, and awaits the answers.

A request goes down the report pipe. The answers come back on a socket of their own. While only one
thread asks and the answers are small, it reads them itself, which saves waking another. From then
on one thread reads for all the jobs and threads of the worker, and each waits for a future. Either
way, an exception from a signal handler or a cancel can never leave an answer half read.
"""

import contextlib
import itertools
import socket
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from fusee.errors import CommitUnknown, DatabaseUnavailable
from fusee.model.nodes.messages import Answer, Failed, JobRequest, OpenWait, RequestBody, Stored
from fusee.model.text import addresses
from fusee.system.clock import ticks
from fusee.system.files import sqlite_writer
from fusee.system.ipc.channel import Channel
from fusee.system.ipc.pipes import wait_for
from fusee.system.processes import threads
from fusee.timing.moments import SECOND
from fusee.worker.context import RunningJob, running
from fusee.worker.durable.results import StepError
from fusee.worker.link import Link

if TYPE_CHECKING:
    import asyncio

ANSWERS_THREAD = "fusee-answers"
# For each event loop. If a job sent 100,000 at once, the last would be overdue before their turn.
_MOST_AT_ONCE = 200
# The node answers an overdue request itself, since only it knows whether a commit is in doubt. It
# may first have to wait out a statement of its own, for up to this many seconds.
_ANSWER_MARGIN = 6.0
_STEP_PATIENCE = 86_400.0
_WAIT_STEP = 0.05  # On Windows no signal handler runs while a thread waits for a lock.


class JobHasEnded(Exception):
    """The request came from a thread or task that has outlived its job. Nothing was stored."""


class Request(NamedTuple):
    job: RunningJob
    body: RequestBody
    rows: int  # about how many it writes
    patience: float  # the seconds for which it waits while the database is busy or away


class _Sent(NamedTuple):
    answer: "Future[Answer]"
    give_up_at: float  # on the job clock, which stands still while the worker is frozen


class Requester:
    def __init__(self, link: Link, answers: socket.socket, database: str | None) -> None:
        self._link = link
        self._database = database
        is_sqlite = database and addresses.kind_of(database) == addresses.SQLITE
        self._file = database if is_sqlite else None
        self._channel = Channel[Answer](answers, Answer, blocking=True)
        self._numbers = itertools.count(1)
        self._unanswered: dict[int, Future[Answer]] = {}
        self._room: WeakKeyDictionary[object, asyncio.Semaphore] = WeakKeyDictionary()
        self._reader_lock = threading.Lock()
        self._has_reader = False
        self._reading = threading.RLock()  # held while the main thread reads for itself

    def serves(self, job: RunningJob, database: str) -> bool:
        """False if a job has pointed its app at a sandbox, or runs others with `app.drain()`."""
        return job._link is self._link and database == self._database and not job._has_ended

    def store(self, job: RunningJob, body: RequestBody) -> Any:
        """For steps. To give up on a database that is away would mean to do their work again."""
        return self.ask(Request(job, body, _rows_of(body), _STEP_PATIENCE))

    async def store_async(self, job: RunningJob, body: RequestBody) -> Any:
        return await self.ask_async(Request(job, body, _rows_of(body), _STEP_PATIENCE))

    def ask(self, request: Request) -> Any:
        """Returns the request's result once it is committed."""
        if self._file is not None:
            # The job's own transaction may be what holds up the node. So the node gives the
            # request back soon, and only then is it certain that nothing will be stored.
            answer = self._exchange(request, min(request.patience, sqlite_writer.SUSPICIOUS_WAIT))
            if not (isinstance(answer, Failed) and type(answer.error()) is DatabaseUnavailable):
                return result_of(request.job, answer)
            if sqlite_writer.is_held_by_this_thread(self._file):
                raise StepError(sqlite_writer.refusal(self._file))
        return result_of(request.job, self._exchange(request, request.patience))

    def _exchange(self, request: Request, node_patience: float) -> Answer:
        sent = self._send(request, node_patience)
        if not self._read_own_answer(request.job, sent):
            self._start_reader()
        while True:
            try:
                return sent.answer.result(_WAIT_STEP)
            except TimeoutError:
                pass
            _seconds_left(request.job, sent)

    async def ask_async(self, request: Request) -> Any:
        import asyncio

        loop = asyncio.get_running_loop()
        if loop not in self._room:
            self._room[loop] = asyncio.Semaphore(_MOST_AT_ONCE)
        async with self._room[loop]:
            self._start_reader()
            sent = self._send(request, request.patience)
            answer = asyncio.wrap_future(sent.answer)
            try:
                while not sent.answer.done():
                    await asyncio.wait([answer], timeout=_seconds_left(request.job, sent))
            finally:
                answer.cancel()  # its loop may be closed by the time that the answer comes
        return result_of(request.job, sent.answer.result())

    def _send(self, request: Request, node_patience: float) -> _Sent:
        job, link = request.job, self._link
        body = encode_body(request.body)
        number = next(self._numbers)
        answer = self._unanswered[number] = Future()
        answer.set_running_or_notify_cancel()  # from now on a cancel leaves it alone
        now = ticks()
        deadline = now + int(node_patience * SECOND)
        link.report(JobRequest(number, job.id, job.attempt, deadline, request.rows, body, now))
        link.ring()
        return _Sent(answer, link.clock() + (request.patience + _ANSWER_MARGIN) * SECOND)

    def _read_own_answer(self, job: RunningJob, sent: _Sent) -> bool:
        """False if that has to be left to the reader thread."""
        if self._has_reader or threading.current_thread() is not threading.main_thread():
            return False
        with self._reading:
            while not (sent.answer.done() or self._has_reader):
                if not wait_for(self._channel.fileno(), _WAIT_STEP):
                    _seconds_left(job, sent)
                elif found := self._channel.peek():
                    answer, size = found
                    self._deliver(answer)
                    self._channel.skip(size)
                else:
                    break
        return sent.answer.done()

    def _deliver(self, answer: Answer) -> None:
        """After an interrupt, the same answer may be read again."""
        if future := self._unanswered.get(answer.number):
            if not future.done():
                future.set_result(answer)
            del self._unanswered[answer.number]

    def _start_reader(self) -> None:
        """A worker whose jobs ask for nothing has no thread."""
        if not self._has_reader:
            with self._reader_lock:
                if not self._has_reader:
                    threads.start_without_signals(self._read_answers, ANSWERS_THREAD)
                    self._has_reader = True

    def _read_answers(self) -> None:
        with self._reading:  # The main thread has read its last answer.
            pass
        with contextlib.suppress(EOFError):  # the node is gone, and the worker is about to end
            while True:
                for answer in self._channel.receive():
                    self._deliver(answer)

    def close(self) -> None:
        self._channel.close()


def _rows_of(body: RequestBody) -> int:
    children = body.children if isinstance(body, OpenWait) else []
    return 1 + sum(len(jobs.payloads) for jobs in children)


def encode_body(body: RequestBody) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(body, enc_hook=_plain_text))


def _plain_text(value: object) -> str:
    """A name may be of a subclass of `str`, which msgspec does not encode by itself."""
    if not isinstance(value, str):
        raise NotImplementedError(f"A request cannot hold a {type(value).__name__}.")
    return str.__str__(value)


def _seconds_left(job: RunningJob, sent: _Sent) -> float:
    """Raises CommitUnknown once there are none."""
    left = (sent.give_up_at - job._link.clock()) / SECOND
    if left <= 0:
        raise CommitUnknown(
            f"The node of job {job.id} has not answered, so the change may or may not be stored. "
            "With unique= it is safe to enqueue again."
        )
    return left


def result_of(job: RunningJob, answer: Answer) -> Any:
    if isinstance(answer, Stored):
        return answer.value
    if isinstance(answer, Failed):
        raise answer.error()
    if job._has_ended or running() is not job:
        raise JobHasEnded
    raise DatabaseUnavailable(
        f"Job {job.id} no longer belongs to the node that runs this attempt, so nothing was stored."
    )
