"""A classic PID file, kept beside the lock for the scripts and monitors that read one."""

import os
import stat
import time

from fusee.locks.common.holder import Holder, LockError, LockHeld, printable
from fusee.locks.common.waiting import FOREVER, pause
from fusee.system.files import lockfolder, lockowners
from fusee.system.processes import identity

_SIZE_LIMIT = 1024
_CLOCK_SLACK = 1.0  # Some file systems keep times in whole seconds.


class PidFile:
    """Anyone may have written the PID and no kernel vouches for it, so it is never signalled."""

    lost = False

    def __init__(self, path: str, name: str) -> None:
        self._path = os.path.abspath(path)
        self._name = name

    def acquire(self, *, until: float) -> None:
        try:
            while holder := self._live_writer():
                if not (seconds := pause(until)):
                    note = f"it wrote {printable(self._path)}"
                    raise LockHeld(self._name, holder, note)
                time.sleep(seconds)
            self._write(os.getpid())
        except OSError as error:
            reason = "it is a symlink" if os.path.islink(self._path) else error.strerror
            raise LockError(
                f"The PID file {printable(self._path)} cannot be used: {reason}. "
                "Give a plain file in a folder that this user can write to."
            ) from None

    def release(self, abrupt: bool = False) -> None:
        try:
            pid, _ = self._read()
            if pid == os.getpid():
                os.unlink(self._path)
        except OSError:
            return  # The command has removed the file, or put something else there.

    def variables(self) -> dict[str, str]:
        return {}

    def descriptors(self) -> list[int]:
        return []

    def deadline(self) -> float:
        return FOREVER

    def orphaned(self, pid: int) -> None:
        try:
            self._write(pid)
        except OSError:
            return

    def _live_writer(self) -> Holder | None:
        try:
            pid, written = self._read()
        except FileNotFoundError:
            return None
        process = identity.find(pid) if pid and pid != os.getpid() else None
        # A process younger than the file did not write it: the PID has been reused.
        if process is None or lockowners.wall_time(process.started) > written + _CLOCK_SLACK:
            return None
        return Holder.at(
            pid=pid,
            host=lockowners.host_name(),
            since=written,
            command=lockowners.command_line(pid),
        )

    def _read(self) -> tuple[int, float]:
        """The PID, or 0 if there is none, and when it was written."""
        with open(lockfolder.open_existing(self._path), "rb") as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or found.st_size > _SIZE_LIMIT:
                raise OSError(0, "something else is there")
            words = file.read().decode("utf-8-sig", "replace").split()
        if words and words[0].isdecimal() and int(words[0]) < 2**31:
            return int(words[0]), found.st_mtime
        return 0, found.st_mtime

    def _write(self, pid: int) -> None:
        # With a rename, no reader sees an empty file, and a planted link is not written through.
        draft = f"{self._path}.{os.urandom(4).hex()}"
        with open(lockfolder.create(draft, 0o644), "wb") as file:
            try:
                file.write(b"%d\n" % pid)
                file.close()
                os.replace(draft, self._path)
            except OSError:
                os.unlink(draft)
                raise
