"""Whether this user may use a SQLite database's files, and the folder of the local locks."""

import os
from collections.abc import Iterator

from fusee.admin.doctor.findings import Finding, ok, problem, warning
from fusee.admin.doctor.subject import Subject
from fusee.locks.local.files import named
from fusee.system.files import access

_USE_FILE = os.R_OK | os.W_OK
_USE_FOLDER = os.W_OK | os.X_OK


def check_database_files(subject: Subject) -> Iterator[Finding]:
    database = subject.database
    if database is None or database.dialect.is_server:
        return
    path = os.path.realpath(database.address)
    needs = {
        _nearest_existing(os.path.dirname(path)): _USE_FOLDER,
        path: _USE_FILE,
        f"{path}-wal": _USE_FILE,
        f"{path}-shm": _USE_FILE,
        f"{path}-run": _USE_FOLDER | os.R_OK,
        os.path.join(f"{path}-run", "write.lock"): os.R_OK,  # Reading is enough to lock it.
    }
    closed = [
        name for name, mode in needs.items() if os.path.exists(name) and not os.access(name, mode)
    ]
    if closed:
        yield problem(
            "files",
            f"This user may not use {', '.join(closed)}. Run Fusee as the owner, or share the "
            "database, its folder and its side files with a group that this user is in.",
        )
    elif os.path.exists(path) and not database.dialect.is_private():
        yield ok(
            "files",
            "This user may write the database. So may others, so a node runs the commands that "
            "are stored there only with --allow-stored-commands.",
        )
    else:
        yield ok("files", "This user may write the database, its folder and its side files.")


def check_lock_folder(subject: Subject) -> Iterator[Finding]:
    folder = named.folders()[0]
    existing = _nearest_existing(folder)
    advice = "Set FUSEE_LOCK_DIR to a local folder that all users of a lock can write to."
    if not (os.path.isdir(existing) and os.access(existing, _USE_FOLDER)):
        yield problem("lock folder", f"This user cannot make files in {folder}. {advice}")
    elif kind := access.network_file_system(os.path.join(os.path.realpath(folder), "lock")):
        yield warning(
            "lock folder",
            f"{folder} is on a network file system ({kind}), which may not keep locks. {advice}",
        )
    else:
        yield ok("lock folder", f"This user may write {folder}.")


def _nearest_existing(path: str) -> str:
    """Fusee makes missing folders, so the first one that exists decides."""
    while not os.path.lexists(path) and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    return path
