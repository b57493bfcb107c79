"""Owners and permissions of files."""

import contextlib
import os
import stat
import sys

assert sys.platform != "win32"

_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "afs", "ceph", "lustre"),
    *("glusterfs", "fuse.glusterfs", "fuse.sshfs", "fuse.s3fs", "fuse.rclone"),
}

# With these flags, a symlink or a FIFO that another user has planted can do no harm.
SAFE_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK

# A rename works here even if someone has either file open.
replace = os.replace
rotate = os.replace


def share_like(fd: int, model: str) -> None:
    """Gives a new side file the owner and the permissions of `model`.

    Otherwise a single command run by root would leave files that the database's owner cannot open.
    """
    wanted = os.stat(model)
    mode = wanted.st_mode & 0o666
    if stat.S_ISDIR(os.fstat(fd).st_mode):
        mode = stat.S_IRWXU
        if wanted.st_mode & stat.S_IWGRP:
            mode |= stat.S_IRWXG
        if wanted.st_mode & stat.S_IWOTH:
            mode |= stat.S_IRWXO
    owner = wanted.st_uid if os.geteuid() == 0 else -1  # Only root can give a file away.
    with contextlib.suppress(OSError):
        os.fchmod(fd, mode)
        os.fchown(fd, owner, wanted.st_gid)


def make_side_folder(path: str, model: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        share_like(fd, model)
    finally:
        os.close(fd)


def others_can_write(path: str) -> bool:
    """Whether a user besides us and root could change the database at `path`, or its log."""
    for name in (path, path + "-wal", os.path.dirname(path)):
        with contextlib.suppress(FileNotFoundError):
            if _is_writable_by_others(os.stat(name)):
                return True
    return False


def _is_writable_by_others(status: os.stat_result) -> bool:
    if status.st_uid not in (0, os.geteuid()):
        return True
    if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX:
        return False  # In a sticky folder, others cannot replace our files.
    if status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_private_group(status.st_gid)


def _is_private_group(gid: int) -> bool:
    """Many systems give each user a group of their own, and make folders writable for it."""
    import grp
    import pwd

    try:
        group = grp.getgrgid(gid)
        user = pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}


def network_file_system(path: str) -> str | None:
    """The kind of network file system that `path` lies on, if it does."""
    kinds = _mounted_file_systems()
    above = [point for point in kinds if path.startswith(point.rstrip(os.sep) + os.sep)]
    if not above:
        return None
    kind = kinds[max(above, key=len)]
    return kind if kind in _NETWORK_FILE_SYSTEMS else None


def _mounted_file_systems() -> dict[str, str]:
    """The kind of file system at each mount point. A later mount hides an earlier one."""
    if sys.platform == "linux":
        kinds = {}
        with open("/proc/self/mounts", errors="replace") as file:
            for line in file:
                _, point, kind, *_ = line.split()
                kinds[point.replace("\\040", " ")] = kind
        return kinds
    else:
        import psutil

        return {part.mountpoint: part.fstype for part in psutil.disk_partitions(all=True)}


def create_private(path: str) -> None:
    """Makes an empty file that only its owner can read, unless the file exists.

    The file is never opened under its own name, since closing it would drop SQLite's locks.
    """
    draft = f"{path}-{os.urandom(6).hex()}"
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    try:
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)


def is_ours(path: str) -> bool:
    return os.lstat(path).st_uid == os.geteuid()
