"""A small disk to fill: a tmpfs that only a mount namespace of our own can see."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.tools import unavailable

_ROOT = Path(__file__).parents[2]

# Everything inside dies with the first process, which is a shell because it must reap orphans.
ISOLATED = [
    *("unshare", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", '"$@"; exit $?', "sh", "env", "FUSEE_TEST_ISOLATED=1"),
]
NEEDS = "it needs Linux, and root with the right to make namespaces (unshare)"


def is_isolated():
    return "FUSEE_TEST_ISOLATED" in os.environ


def can_isolate():
    with contextlib.suppress(FileNotFoundError):
        return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    return False


class SmallDisk:
    def __init__(self, megabytes):
        assert is_isolated(), "run this under ISOLATED, so that nobody else sees the mount"
        self.path = Path(tempfile.mkdtemp(prefix="fusee-disk-"))
        self._filler = self.path / "filler"
        options = f"size={megabytes}m,mode=1777"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", self.path], check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()

    def fill(self):
        assert self.path.is_mount()
        with self._filler.open("ab", buffering=0) as file:
            for size in 1 << 24, 1 << 18, 1 << 12:
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)

    def free(self):
        self._filler.unlink()


def isolated(test):
    """Runs a test in a pytest of its own, inside namespaces in which it may mount."""

    @functools.wraps(test)
    def run(**fixtures):
        if is_isolated():
            return test(**fixtures)
        need_isolation()
        name = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        with tempfile.TemporaryDirectory() as folder:
            pytest = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}/tests"]
            command = [*ISOLATED, *pytest, "-p", "no:cacheprovider", name]
            done = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def need_isolation():
    if sys.platform != "linux":
        import pytest

        pytest.skip(NEEDS)
    if not can_isolate():
        unavailable(NEEDS)
