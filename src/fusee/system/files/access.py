"""Who owns a file, who may write it, and which file system it lies on.

A side file is one that Fusee keeps beside a database, such as a lock file. Everyone who may use the
database must be able to use it too, so it copies its permissions from another file, the `model`.
"""

import errno
import os
import sys

if sys.platform == "win32":
    from fusee.system.windows import files as _platform
else:
    from fusee.system.posix import files as _platform

replace = _platform.replace
rotate = _platform.rotate
share_like = _platform.share_like
make_side_folder = _platform.make_side_folder
create_private = _platform.create_private
others_can_write = _platform.others_can_write
is_ours = _platform.is_ours
network_file_system = _platform.network_file_system


def open_side_file(path: str, model: str) -> int:
    """Opens a file to lock, and makes it if it is missing."""
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | _platform.SAFE_FLAGS, 0o600)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | _platform.SAFE_FLAGS)
    share_like(fd, model)
    return fd


def identity(path: str) -> tuple[int, int] | None:
    """A value that changes when the file at `path` is replaced, or None if there is no file."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def is_shortage(error: BaseException) -> bool:
    """Whether the system is out of something that may come back."""
    codes = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, OSError) and error.errno in codes


def state_folder(name: str) -> str:
    """A private folder that outlasts a restart, or a temporary one for a user with no home."""
    import tempfile

    import platformdirs

    base = os.environ.get("FUSEE_STATE_DIR") or platformdirs.user_state_dir("fusee")
    path = os.path.join(base, name)
    try:
        os.makedirs(path, 0o700, exist_ok=True)
    except OSError:
        return tempfile.mkdtemp(prefix="fusee-")
    return path
