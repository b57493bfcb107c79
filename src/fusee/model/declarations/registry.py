"""What an app has declared, with the code behind it. Workers read it; supervisors never do."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from fusee.errors import UsageError
from fusee.model.calls.awaiting import is_pending

if TYPE_CHECKING:  # A program that only makes an App should not pay for these imports.
    from fusee.model.declarations.handler import Around, Function, Handler
    from fusee.model.declarations.mail import MailSettings
    from fusee.model.declarations.tasks import Declarations, ScheduleSpec
    from fusee.model.jobs.resources import Resource
    from fusee.model.nodes.messages import Source


class Registry:
    def __init__(self, name: str, database: str | None, durability: str) -> None:
        self.name = name
        self.database = database
        self.durability = durability
        self.module = ""  # This is the module that made the app.
        self.include: list[str] = []
        self.notify: list[str] = []
        self.mail: MailSettings | None = None
        self.env_files: tuple[str, ...] = ()
        self.variables: dict[str, str] = {}
        self.handlers: dict[str, Handler] = {}  # Each is here by its name and by each alias.
        self.schedules: dict[str, ScheduleSpec] = {}
        self.resources: dict[str, Resource] = {}
        self.on_start: list[Function] = []
        self.on_stop: list[Function] = []
        self.around: list[Around] = []
        self.on_enqueue: list[Around] = []
        self.close: Callable[[], None] = lambda: None  # It closes the app's own connections.
        self.requester: Any = None  # In a worker, it sends the jobs' requests to their node.
        if loading:
            made.append(self)

    def add(self, handler: Handler, *aliases: str, schedule: ScheduleSpec | None = None) -> None:
        if aliases:
            handler.spec = handler.spec._replace(names=(handler.spec.name, *aliases))
        for name in (handler.spec.name, *aliases):
            if name in self.handlers:
                raise UsageError(
                    f"This app already has a task or schedule named {name!r}; "
                    "give the second one its own with name=."
                )
            self.handlers[name] = handler
        if schedule:
            self.schedules[schedule.name] = schedule

    def handlers_here(self) -> dict[str, Handler]:
        """With this host's copy of each schedule, which a later release may give `each_host`."""
        if not self.schedules:
            return self.handlers
        from fusee.model.nodes.hosts import on_host, this_host

        return {
            on_host(name, this_host()): self.handlers[name] for name in self.schedules
        } | self.handlers

    def add_resource(self, resource: Resource) -> None:
        if self.resources.setdefault(resource.name, resource) != resource:
            raise UsageError(
                f"This app already has a resource named {resource.name!r}, with other numbers; "
                "declare it once, and import it where it is used."
            )

    def import_included(self) -> None:
        import importlib

        from fusee.model.declarations.modules import share_script

        for module in self.include:
            share_script(self.module)  # They import the app by its module's name.
            importlib.import_module(module)

    def declarations(self) -> Declarations:
        from fusee.model.declarations.tasks import Declarations

        tasks = [handler.full_spec()._replace(name=name) for name, handler in self.handlers.items()]
        schedules, resources = list(self.schedules.values()), tuple(self.resources.values())
        declared = Declarations(
            tasks, schedules, self.notify, self.env_files, self.variables, resources
        )
        return declared._replace(mail=self.mail) if self.mail else declared


def call_hooks(hooks: Sequence[Function], wait: Callable[[Awaitable[Any]], object]) -> None:
    for hook in hooks:
        if is_pending(value := hook()):
            wait(value)


class HasRegistry:
    registry: Registry


class RunReached(BaseException):
    """Ends the import of a script at its call to `app.run()`."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry


loading: list[Source] = []  # While this process imports an app, its source is here.
made: list[Registry] = []  # These are the apps that such imports have made.
