"""Make the benchmark's environment: the pinned peers, with this checkout beside them."""

import platform
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent


def system_sqlite():
    import sqlite3  # noqa: F401  (loaded only to see where the linker finds it)

    words = Path("/proc/self/maps").read_text().split()
    found = next((word for word in words if "/libsqlite3" in word), None)
    return found or sys.exit("honker needs glibc 2.38, or a Python that uses the system's SQLite")


def main(folder):
    if sys.version_info < (3, 12) or sys.platform != "linux":
        sys.exit(
            f"The benchmark needs Linux and Python 3.12+, not {sys.platform} and "
            f"{platform.python_version()}. Name one with: make bench PYTHON=python3.12"
        )
    venv.create(folder, clear=True, with_pip=True, symlinks=True)
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    peers = (HERE / "requirements.txt").read_text().split()
    if tuple(map(int, platform.libc_ver()[1].split("."))) < (2, 38):
        # Only the SQLite inside honker's wheel needs the newer glibc, so swap in the system's.
        honker = next(peer for peer in peers if peer.startswith("honker"))
        peers.remove(honker)
        site = next(folder.glob("lib/python*/site-packages"))
        foreign = [f"--platform=manylinux_2_38_{platform.machine()}", "--only-binary=:all:"]
        subprocess.run([*pip, *foreign, "--target", site, honker], check=True)
        bundled = next(site.glob("honker.libs/libsqlite3*"))
        bundled.unlink()
        bundled.symlink_to(system_sqlite())
    subprocess.run([*pip, *peers, "-e", f"{HERE.parent}[postgres,mysql,web]"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
