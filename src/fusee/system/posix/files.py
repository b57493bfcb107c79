"""Owners and modes."""

import contextlib
import os
import stat
import sys

assert sys.platform != "win32"

_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "afs", "ceph", "lustre"}
_NETWORK |= {"fuse.sshfs", "fuse.glusterfs", "glusterfs", "fuse.s3fs", "fuse.rclone"}

SAFE = os.O_NOFOLLOW | os.O_NONBLOCK  # for opening what another user may have planted

replace = rotate = os.replace  # whoever has either file open


def share_like(fd: int, model: str) -> None:
    """Gives a new side file the owner and access of `model`, so root's visit locks nobody out."""
    wanted, own = os.stat(model), os.fstat(fd)
    mode = wanted.st_mode & 0o666
    if stat.S_ISDIR(own.st_mode):
        mode = 0o700 | (0o070 if mode & 0o020 else 0) | (0o007 if mode & 0o002 else 0)
    with contextlib.suppress(OSError):
        os.fchmod(fd, mode)
        os.fchown(fd, wanted.st_uid if os.geteuid() == 0 else -1, wanted.st_gid)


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
            found = os.stat(name)
            sticky = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
            shared = found.st_mode & 0o002 or (
                found.st_mode & 0o020 and not _own_group(found.st_gid)
            )
            if found.st_uid not in (0, os.geteuid()) or (shared and not sticky):
                return True
    return False


def _own_group(gid: int) -> bool:
    """Many systems give each user a group of one, and make folders writable for it."""
    import grp
    import pwd

    try:
        group, me = grp.getgrgid(gid), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return group.gr_name == me.pw_name and set(group.gr_mem) <= {me.pw_name}


def network_file_system(path: str) -> str | None:
    """The kind of network file system that `path` lies on, if it does."""
    if sys.platform == "linux":
        with open("/proc/self/mounts", errors="replace") as file:
            mounts = [(f[1].replace("\\040", " "), f[2]) for f in map(str.split, file)]
    else:
        import psutil

        mounts = [(part.mountpoint, part.fstype) for part in psutil.disk_partitions(all=True)]
    above = [m for m in reversed(mounts) if path.startswith(m[0].rstrip(os.sep) + os.sep)]
    kind = max(above, key=lambda mount: len(mount[0]), default=("", ""))[1]
    return kind if kind in _NETWORK else None


def create_private(path: str) -> None:
    """Makes an empty file. It is never open under its own name: a close drops SQLite's locks."""
    draft = f"{path}-{os.urandom(6).hex()}"
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    try:
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        os.unlink(draft)


def is_ours(path: str) -> bool:
    return os.lstat(path).st_uid == os.geteuid()
