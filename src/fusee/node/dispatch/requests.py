"""Running jobs' requests, from their arrival until they are answered.

A request waits here until a turn takes it, and comes back if that turn did not commit. It is
answered once: after the commit, or when its deadline has passed. No turn takes it after that, so
an answer that says that nothing was stored stays true.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from fusee.errors import CommitUnknown, DatabaseError, DatabaseUnavailable
from fusee.model import limits
from fusee.model.nodes.messages import Answer, Failed, JobRequest
from fusee.system.clock import ticks
from fusee.system.ipc.channel import Channel

# What one turn takes. Each request costs a statement of its own.
_MOST_REQUESTS = 200
_MOST_BYTES = 4 << 20


class Pending:
    def __init__(
        self,
        request: JobRequest,
        answers: Channel[None],
        on_answer: Callable[[int], None] = lambda waited: None,
    ) -> None:
        self.request = request
        self._on_answer = on_answer
        self._answers = answers
        self._is_answered = False

    @property
    def is_awaited(self) -> bool:
        """False once it has had its answer, or its worker is gone."""
        return not self._is_answered and self._answers.fileno() >= 0

    def answer(self, answer: Answer) -> None:
        if self.is_awaited:
            self._is_answered = True
            self._answers.send(answer)
            self._on_answer(ticks() - self.request.sent)

    def fail(self, error: Exception) -> None:
        self.answer(Failed.of(self.request.number, error))


class Requests:
    def __init__(self) -> None:
        self._waiting: deque[Pending] = deque()
        # Why the database cannot be used at present, if it cannot.
        self.obstacle: DatabaseUnavailable | None = None

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, pending: Pending) -> None:
        self._waiting.append(pending)

    def take(self, most: int = _MOST_REQUESTS) -> list[Pending]:
        """The oldest, as many as fit in one turn."""
        self.expire()
        taken: list[Pending] = []
        size = rows = 0
        while self._waiting and len(taken) < most:
            request = self._waiting[0].request
            size += len(request.body)
            rows += request.rows
            if taken and (size > _MOST_BYTES or rows > limits.REQUEST_ROWS):
                break
            taken.append(self._waiting.popleft())
        return taken

    def put_back(self, requests: Sequence[Pending]) -> None:
        """After a transaction that is known not to have committed."""
        self._waiting.extendleft(reversed(requests))

    def expire(self) -> None:
        if not self._waiting:
            return
        error = self.obstacle
        if error is None or isinstance(error, CommitUnknown):  # these were no part of that commit
            error = DatabaseUnavailable(
                "The job's node did not get through to the database in time, so nothing was "
                "stored. The node's log may say why."
            )
        fail_overdue(self._waiting, error)
        self._waiting = deque(pending for pending in self._waiting if pending.is_awaited)

    def clear(self) -> None:
        self._waiting.clear()


def fail_overdue(requests: Iterable[Pending], error: DatabaseError) -> None:
    now = ticks()
    for pending in requests:
        if pending.request.deadline < now:
            pending.fail(error)


def send_answers(requests: Sequence[Pending], answers: Sequence[Answer]) -> None:
    for pending, answer in zip(requests, answers, strict=True):
        pending.answer(answer)
