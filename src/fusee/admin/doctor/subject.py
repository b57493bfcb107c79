"""What the checks have learnt so far of the app that they examine."""

from dataclasses import dataclass, field

from fusee.config.target import Target
from fusee.model.options import Options
from fusee.store.database import Database
from fusee.store.nodes import Owner


@dataclass
class Subject:
    target: Target
    service_name: str | None
    database: Database | None = None  # only for its address and its driver; it is never opened
    schedules: dict[str, Options] = field(default_factory=dict)  # declared or stored, by name
    has_smtp: bool = False
    notify: list[str] = field(default_factory=list)
    local_nodes: list[Owner] | None = None  # those on this machine; None if nothing can tell
