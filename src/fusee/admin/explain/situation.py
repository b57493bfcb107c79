"""What an explanation needs to know of the app as a whole, and how it words times."""

from functools import cached_property
from shlex import join

from fusee.admin.listings import nodes
from fusee.admin.listings.records import Record
from fusee.errors import suggest
from fusee.model.tasks import Declarations
from fusee.store import catalog, fleet
from fusee.store.catalog import STORED
from fusee.store.database import Database
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND, from_micros


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def nearest_task(task: str, names: list[str]) -> str:
    """People often leave out the module that begins a task's default name."""
    whole = next((name for name in names if name.endswith(f".{task}")), None)
    return f" Did you mean {whole!r}?" if whole else suggest(task, names)


class Situation:
    def __init__(self, database: Database, declared: Declarations | None, prefix: str) -> None:
        """`prefix` is `fusee` with the options that suggested commands need."""
        self.database = database
        self.declared = declared or Declarations([], [], [])
        self.now = database.read(lambda db: db.now())
        self._prefix = prefix

    @cached_property
    def nodes(self) -> list[Record]:
        return nodes.alive(self.database)

    def command(self, *words: object) -> str:
        return f"`{self._prefix} {join(map(str, words))}`"

    def span(self, since: int) -> str:
        seconds = abs(self.now - since) / SECOND
        return format_duration(round(seconds) if seconds >= 1 else seconds)

    def clock(self, time: int) -> str:
        local, today = (from_micros(one).astimezone() for one in (time, self.now))
        return format(local, "%H:%M:%S" if local.date() == today.date() else "%Y-%m-%d %H:%M:%S")

    def at(self, time: int) -> str:
        away = f"in {self.span(time)}" if time > self.now else f"{self.span(time)} ago"
        return f"at {self.clock(time)} ({away})"

    def task_names(self) -> list[str]:
        stored = self.database.read(lambda db: catalog.names(db, self.database.app))
        return [*stored, *(task.name for task in self.declared.tasks)]

    def obstacles(self, task: str, queue: str | None, set_aside: bool = False) -> list[str]:
        """Whatever keeps every job of a task from starting, each with the way to end it.

        `set_aside` says that a node has met such a job, and did not know its task.
        """
        database, found = self.database, []
        known = database.read(lambda db: catalog.lookup(db, database.app, task))
        queue = queue or (known and known[0].options.get("queue")) or "default"
        if not self.nodes:
            found.append(f"No node is alive, so nothing runs. {self.command('run')} starts one.")
        elif all(node["queues"] and queue not in node["queues"] for node in self.nodes):
            start = self.command("run", "--queues", queue)
            found.append(f"No live node serves the queue {queue}. {start} starts one that does.")
        if since := database.read(lambda db: fleet.paused_since(db, database.app)).get(queue):
            resume = self.command("resume", queue)
            found.append(
                f"The queue {queue} has been paused for {self.span(since)}. {resume} ends that."
            )
        names = database.read(lambda db: fleet.declared(db, database.app))
        set_aside &= not any(task in some for some in names)  # another node has it, and will come
        if known and known[1] == STORED:
            if cause := nodes.distrust(database):
                start = self.command("run", "--allow-stored-commands")
                found.append(
                    f"No node trusts this command, since {cause}. If you trust them all, start "
                    f"the node with {start}."
                )
        elif any(spec.name == task for spec in self.declared.tasks):
            if self.nodes and (set_aside or not known):
                found.append(
                    f"The app declares {task}, but a live node does not know it. Restart or "
                    "reload that node, with this app."
                )
        elif not known or (set_aside and self.nodes):
            others = [name for name in self.task_names()[:2000] if name != task]
            found.append(
                f"No live node knows a task {task!r}.{nearest_task(task, others)} Its jobs wait "
                f"for a node that does; {self.command('cancel', '--task', task)} drops them."
            )
        return found
