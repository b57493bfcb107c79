"""What an explanation needs to know of the app as a whole, and how it words times and commands."""

from functools import cached_property
from shlex import join

from fusee.admin.listings import nodes
from fusee.admin.listings.records import Record
from fusee.errors import suggest
from fusee.model.declarations.tasks import Declarations, TaskSpec
from fusee.model.nodes.coverage import Coverage
from fusee.store import catalog
from fusee.store.database import Database
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND, from_micros


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def nearest_task(task: str, names: list[str]) -> str:
    """People often leave out the module that begins a task's default name."""
    whole = next((name for name in names if name.endswith(f".{task}")), None)
    return f" Did you mean {whole!r}?" if whole else suggest(task, names)


class Context:
    def __init__(
        self, database: Database, declared: Declarations | None, prefix: str = "fusee"
    ) -> None:
        """`prefix` is `fusee` with the options that suggested commands need."""
        self.database = database
        self.app = database.app
        self.read = database.read
        self.declared = declared or Declarations([], [], [])
        self.now = self.read(lambda db: db.now())
        self._prefix = prefix

    @cached_property
    def nodes(self) -> list[Record]:
        return nodes.alive(self.database)

    @cached_property
    def coverage(self) -> Coverage:
        return self.read(lambda db: nodes.read_live(db, self.database)).coverage

    def task(self, name: str) -> TaskSpec | None:
        return self.declared.task(name) or self.read(lambda db: catalog.find(db, self.app, name))

    def suggest_task(self, name: str) -> str:
        names = self.read(lambda db: catalog.names(db, self.app))
        names += [task.name for task in self.declared.tasks]
        return nearest_task(name, [other for other in names if other != name])

    def command(self, *words: object) -> str:
        return f"`{self._prefix} {join(map(str, words))}`"

    def span(self, since: int) -> str:
        seconds = abs(self.now - since) / SECOND
        return format_duration(round(seconds) if seconds >= 1 else seconds)

    def clock(self, time: int) -> str:
        local = from_micros(time).astimezone()
        is_today = local.date() == from_micros(self.now).astimezone().date()
        return format(local, "%H:%M:%S" if is_today else "%Y-%m-%d %H:%M:%S")

    def at(self, time: int) -> str:
        distance = f"in {self.span(time)}" if time > self.now else f"{self.span(time)} ago"
        return f"at {self.clock(time)} ({distance})"
