"""Loops and actions as a class, for a program that is one daemon."""

import inspect
import os
from typing import TYPE_CHECKING, Any, ClassVar, Self

from fusee.api.app import App
from fusee.api.machinery import declaring
from fusee.errors import UsageError
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.text import addresses
from fusee.timing.durations import Duration

if TYPE_CHECKING:
    from fusee.api.job import Job


class Daemon:
    """Write `main()` and call `start()`. Each worker makes an instance with your arguments."""

    # Without a database it uses FUSEE_DB, and without that the user's own database.
    database: str | os.PathLike[str] | None = None
    idle: Duration = opts.default("idle")
    between: tuple[str, str] | None = None
    options: ClassVar[dict[str, Any]] = {}  # These are for its loop, or for all its actions.

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _app: App | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._arguments = args, kwargs
        return self

    def __init__(self, database: Any = None) -> None:
        """`database` is a path or a URL."""
        self.database = database or self.database
        if type(self).__init__ is Daemon.__init__:
            self._arguments = (database and os.fspath(database),), {}

    def main(self) -> object:
        """Called over and over: at once if it returns something true, else after `idle`."""
        raise NotImplementedError

    @property
    def app(self) -> App:
        if self._app is None:
            self._app = self._make_app(workers=1)
        return self._app

    def _make_app(self, workers: int) -> App:
        kind = type(self)
        if self.database:
            folder = os.path.dirname(os.path.abspath(inspect.getfile(kind)))
            app = App(addresses.resolve(self.database, folder))
        elif addresses.from_environment():
            app = App()
        else:  # Other daemons share that database, so each is an app of its own there.
            name = declaring.default_name(kind)[-limits.SHORT_NAME :]
            app = App(addresses.own_database(), name=name)
        self._declare(app, workers)
        return app

    def _declare(self, app: App, workers: int) -> None:
        if type(self).main is Daemon.main:
            raise UsageError(
                f"{type(self).__name__} has nothing to run; give it a method main(self)."
            )
        options: dict[str, Any] = {
            "name": type(self).__name__,
            "idle": self.idle,
            "between": self.between,
        }
        app.loop(workers=workers, **options | self.options)(self.main)

    @classmethod
    def make_app(cls, setup: str) -> App:
        """In a worker: the daemon as `start` described it."""
        import msgspec

        from fusee.model.calls.signature import Signature

        workers, call = msgspec.json.decode(setup) if setup else (1, "{}")
        args, kwargs = Signature(cls.__name__, cls.__init__, skip=1).decode(call)
        daemon = cls(*args, **kwargs)
        daemon._app = daemon._make_app(workers)
        return daemon._app

    def start(self, workers: int = 1, **options: Any) -> None:
        """Runs until it is stopped; with `detach=True`, returns once it is in the background."""
        import msgspec

        from fusee.api.machinery import running
        from fusee.model.calls.signature import Signature

        kind = type(self)
        if source := running.source_of(kind.__module__):
            call = Signature(kind.__name__, kind.__init__, skip=1).encode(*self._arguments)
            source.attribute = kind.__name__
            source.setup = msgspec.json.encode([workers, call]).decode()
        self._app = self._make_app(workers)
        running.run(self._app, source, {"workers": workers, **options})


class QueueDaemon(Daemon):
    """Its `<action>_action(self, thing)` methods handle the actions on objects of `model`."""

    model: ClassVar[type]

    def load(self, id: Any) -> object:
        """The object with this id, or None if it is gone. By default `model.get(id)`."""
        from fusee.api.machinery.actions import default_loader

        return default_loader(self.model)(id)

    def enqueue(self, thing: object, action: str, **options: Any) -> "Job":
        return self.app.enqueue_action(thing, action, **options)

    def _declare(self, app: App, workers: int) -> None:
        kind = type(self)
        actions = [
            name for name in dir(kind) if name.endswith("_action") and not name.startswith("_")
        ]
        if not actions or not hasattr(kind, "model"):
            raise UsageError(
                f"{kind.__name__} needs `model = YourClass` and a method such as "
                "invoice_action(self, thing)."
            )
        load = None if kind.load is QueueDaemon.load else self.load
        for name in actions:
            handle = getattr(self, name)
            app.action(self.model, name.removesuffix("_action"), load=load, **self.options)(handle)
        if kind.main is not Daemon.main:
            app.loop(name=kind.__name__, idle=self.idle, between=self.between)(self.main)
