"""What the drivers for PostgreSQL and MySQL share."""

import zlib

from fusee.errors import CommitUnknown, DatabaseError, DatabaseUnavailable
from fusee.model.addresses import without_password
from fusee.model.text import first_line
from fusee.store.db.drivers.driver import Driver
from fusee.system.files import access

CONNECT_TIMEOUT = 5


class ServerDriver(Driver):
    def __init__(self, url: str, durable: bool) -> None:
        super().__init__(durable)
        self.url = url
        self.shown = without_password(url)
        self.notified = 0.0  # when this process last woke the nodes
        self._folder: str | None = None

    def run_folder(self) -> str:
        if self._folder is None:
            self._folder = access.state_folder(f"{zlib.crc32(self.shown.encode()):08x}")
        return self._folder

    def unreachable(self, cause: object) -> DatabaseUnavailable:
        return DatabaseUnavailable(
            f"{self.shown} cannot be reached: {first_line(str(cause).strip())}. "
            "Check the URL, and that the server is up."
        )

    def refused(self, cause: object) -> DatabaseError:
        return DatabaseError(
            f"{self.shown} refused the connection: {first_line(str(cause).strip())}. "
            "Check the URL's user, password and database, which must exist."
        )

    def commit_unknown(self, cause: object) -> CommitUnknown:
        return CommitUnknown(
            f"The connection to {self.shown} broke during a commit "
            f"({first_line(str(cause).strip())}), so the change may or may not be stored. "
            "With unique= it is safe to enqueue again."
        )
