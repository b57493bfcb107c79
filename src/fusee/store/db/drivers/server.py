"""What the drivers for PostgreSQL and MySQL share."""

import enum
import zlib
from collections.abc import Collection

from fusee.errors import (
    CommitUnknown,
    DatabaseError,
    DatabaseUnavailable,
    DataRefused,
    UsageError,
    suggest,
)
from fusee.model.text.addresses import without_password
from fusee.model.text.cleaning import first_line
from fusee.store.db.dialects.base import Conflict
from fusee.store.db.drivers.driver import Driver
from fusee.system.files import access

CONNECT_TIMEOUT = 5
# How much longer than a lock's timeout we wait for an answer, so that the server reports first.
ANSWER_MARGIN = 2


class Failure(enum.Enum):
    """What a server's error means for us. Each driver's `errors` module lists the codes."""

    CONFLICT = enum.auto()  # the transaction lost a race, and can run again at once
    UNAVAILABLE = enum.auto()  # the statement was undone, and may work later
    RECONNECT = enum.auto()  # the same, but only on a new connection, as after a failover
    CONNECTION_LOST = enum.auto()  # nobody knows whether the statement took effect
    DATA_REFUSED = enum.auto()  # the statement's values are at fault
    PERMANENT = enum.auto()  # a person has to repair something

    @property
    def ends_connection(self) -> bool:
        return self in (Failure.RECONNECT, Failure.CONNECTION_LOST)


_ERROR_CLASSES = {
    Failure.CONFLICT: Conflict,
    Failure.UNAVAILABLE: DatabaseUnavailable,
    Failure.RECONNECT: DatabaseUnavailable,
    Failure.DATA_REFUSED: DataRefused,
    Failure.PERMANENT: DatabaseError,
}


def commits(sql: str, *, in_transaction: bool) -> bool:
    """Whether this statement commits a change, so that a lost answer leaves that in doubt."""
    if sql == "COMMIT":
        return True
    return not in_transaction and sql.startswith(("INSERT", "UPDATE", "DELETE"))


class ServerDriver(Driver):
    def __init__(self, url: str, durable: bool) -> None:
        super().__init__(durable)
        self.url = url
        self.shown = without_password(url)
        self.last_notified = 0.0  # when this process last woke the nodes
        self._folder: str | None = None

    def run_folder(self) -> str:
        if self._folder is None:
            self._folder = access.state_folder(f"{zlib.crc32(self.shown.encode()):08x}")
        return self._folder

    def statement_failed(self, failure: Failure, cause: str, *, committing: bool) -> DatabaseError:
        if failure is not Failure.CONNECTION_LOST:
            return _ERROR_CLASSES[failure](f"{self.shown}: {cause}")
        cause = cause or "the connection was lost"
        if not committing:
            return self.unreachable(cause)
        return CommitUnknown(
            f"The connection to {self.shown} broke during a commit ({_brief(cause)}), so the "
            "change may or may not be stored. With unique= it is safe to enqueue again."
        )

    def unreachable(self, cause: object) -> DatabaseUnavailable:
        return DatabaseUnavailable(
            f"{self.shown} cannot be reached: {_brief(cause)}. "
            "Check the URL, and that the server is up."
        )

    def refused(self, cause: object) -> DatabaseError:
        return DatabaseError(
            f"{self.shown} refused the connection: {_brief(cause)}. "
            "Check the URL's user, password and database, which must exist."
        )

    def insecure(self, cause: object) -> DatabaseError:
        return DatabaseError(
            f"No secure connection to {self.shown} could be made: {_brief(cause)}. Check that the "
            "server offers TLS, and that its certificate fits the URL's authority and host name."
        )

    def invalid_url(self, problem: str = "") -> UsageError:
        scheme = self.url.partition("://")[0]
        problem = problem or (
            f"Write {scheme}://USER:PASSWORD@HOST:PORT/DATABASE, with special characters "
            "percent-encoded."
        )
        return UsageError(f"{self.shown} is no valid URL. {problem}")

    def unknown_option(self, name: str, known: Collection[str]) -> UsageError:
        hint = suggest(name, list(known)) or f" After '?' it takes {', '.join(known)}."
        return self.invalid_url(
            f"There is no option {name!r}.{hint} Special characters must be percent-encoded."
        )


def _brief(cause: object) -> str:
    return first_line(str(cause).strip()).removesuffix(".")
