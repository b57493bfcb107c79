"""Work that stands still because a person has asked for that, or has yet to decide.

It makes no app unhealthy and raises no alert, so it is easily forgotten. The health check, the
report and the overview therefore all name it.
"""

from typing import NamedTuple

from fusee.admin.listings import hosts
from fusee.alerts.wording import elapsed
from fusee.store import fleet
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import strict_orders

MAINTENANCE, PAUSED, STRICT_ORDER = "maintenance", "paused", "strict order"


class Standstill(NamedTuple):
    kind: str
    subject: str
    text: str
    job: int | None = None


def listed(database: Database) -> list[Standstill]:
    found = []
    for period in hosts.in_maintenance(database):
        until = period["until"] and period["until"][:19].replace("T", " ")
        ending = f"until {until} UTC" if until else "until it is resumed"
        subject = f"The host {period['host']}" if period["host"] else "Every host"
        found.append(Standstill(MAINTENANCE, "", f"{subject} is in maintenance {ending}."))
    return found + database.read(lambda db: _of_jobs(db, database.app))


def _of_jobs(db: Session, app: str) -> list[Standstill]:
    found, now = [], db.now()
    for queue, since in sorted(fleet.paused_since(db, app).items()):
        text = f"Queue {queue} is paused, and has been for {elapsed(since, now)}."
        found.append(Standstill(PAUSED, queue, text))
    for task, job in strict_orders.stopped(db, app):
        text = (
            f"Jobs of {task} wait in strict order behind job {job}, which has failed. "
            f"`fusee retry {job}` or `fusee cancel {job}` lets them go on."
        )
        found.append(Standstill(STRICT_ORDER, task, text, job))
    return found
