"""The list of rules, and the start of a transaction that obeys them."""

from fusee.store.catalog import Catalog
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.change import Change
from fusee.store.jobs.rules.ancestors import Ancestors
from fusee.store.jobs.rules.batches import Batches
from fusee.store.jobs.rules.debounce import Debounce
from fusee.store.jobs.rules.dependencies import Dependencies
from fusee.store.jobs.rules.durability import Durability
from fusee.store.jobs.rules.expiry import Expiry
from fusee.store.jobs.rules.failure_handlers import FailureHandlers
from fusee.store.jobs.rules.fairness import Fairness
from fusee.store.jobs.rules.limits import Limits
from fusee.store.jobs.rules.ordering import Ordering
from fusee.store.jobs.rules.overlap import Overlap
from fusee.store.jobs.rules.pipelines import Pipelines
from fusee.store.jobs.rules.probation import Probation
from fusee.store.jobs.rules.resources import Resources
from fusee.store.jobs.rules.uniqueness import Uniqueness
from fusee.store.jobs.rules.windows import Windows

RULES = (
    Expiry,
    Windows,
    Overlap,
    Dependencies,
    Uniqueness,
    Pipelines,
    Probation,
    Durability,
    FailureHandlers,
    Ancestors,
    Debounce,
    # These come last, so that room goes only to a job that every other rule lets start, and so that
    # the gates' locks are the last that a transaction takes.
    Ordering,
    Fairness,
    Batches,
    Limits,
    Resources,
)


def begin(db: Session, app: str, now: int | None = None, catalog: Catalog | None = None) -> Change:
    """The context for changing jobs in the transaction that is open. It must be closed."""
    change = Change(db, app, now or db.now(), catalog or Catalog(app))
    change.rules = [rule(change) for rule in RULES]
    return change
