"""A service, and what it takes to install one."""

from typing import NamedTuple


class Service(NamedTuple):
    name: str
    argv: list[str]
    folder: str
    env: dict[str, str]
    secrets: dict[str, str]  # Other users must not be able to read these variables.
    user: str | None
    system: bool  # It belongs to the machine, and not to one user.
    stop_timeout: int


class Setup(NamedTuple):
    files: dict[str, str]  # The text for each path. The service's definition comes first.
    enable: list[list[str]]  # These commands make it start at boot.
    start: list[str]
    encoding: str = "utf-8"
    private: tuple[str, ...] = ()  # Only their owner may read these files.
