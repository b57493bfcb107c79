"""A node's place among the others: its row, its lease, and the recovery of those that die."""

import os
import random
import socket
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from fusee.model.declarations.tasks import Declarations
from fusee.model.nodes.hosts import Host, this_host
from fusee.model.nodes.leases import SAFE_PART
from fusee.node import journal
from fusee.node.cluster.lease_expiry import LeaseExpiry
from fusee.store import fleet, nodes, tallies
from fusee.store.catalog import Catalog
from fusee.store.database import Database
from fusee.store.db import liveness
from fusee.store.db.dialects.base import Session
from fusee.store.hosts import known_hosts
from fusee.store.jobs import rulebook
from fusee.store.jobs.change import Change
from fusee.store.measures import Unsaved
from fusee.store.nodes import Owner, Renewal
from fusee.store.queries import live_nodes
from fusee.store.schedules import declarations, host_copies
from fusee.system.clock import lease_clock
from fusee.system.processes import identity, presence
from fusee.system.processes.presence import Presence
from fusee.timing.moments import SECOND

T = TypeVar("T")


def is_gone(database: Database, owner: Owner) -> bool:
    """Whether this machine can tell that the node is dead."""
    return live_nodes.is_gone(database.dialect, owner)


class Declared(NamedTuple):
    release: int  # This numbers the node's load of its code.
    at: int


class Membership:
    def __init__(self, database: Database, lease: float, info: Mapping[str, Any]) -> None:
        """`info` has the settings that others can look up."""
        self.database = database
        self.lease = lease
        self.shortest_lease = lease  # of all the nodes that it last saw
        self.info = {
            "host": this_host(),
            **info,
            "space": identity.pid_space(),
            "since": identity.start_time(os.getpid()),
        }
        self.catalog = Catalog(database.app)
        # It is set, on the lease clock, while no real turn succeeds.
        self.stuck_since: float | None = None
        self.measures = Unsaved()
        self.unfolded_tallies = 0  # It has added this many rows since it last folded any.
        # Each is called inside every transaction.
        self.observers: list[Callable[[Change], None]] = []
        self.id = 0
        self.turn = 0
        self._confirmed = 0  # This is the last turn that is known to be committed.
        self._lease_expiry = LeaseExpiry()
        self.renewed = 0.0  # The last confirmed renewal was sent at this time on the lease clock.

    @cached_property
    def presence(self) -> Presence:
        """First read in `join`, when the database exists and with it the run folder's place."""
        return Presence.create(self.database.dialect.run_folder(), self.database.app)

    @property
    def safe_until(self) -> float:
        return self.renewed + self.lease * SAFE_PART

    @property
    def renewal_due(self) -> float:
        return self.renewed + self.lease / 5

    @property
    def runs_stored_commands(self) -> bool:
        return bool(self.info.get("allow_stored_commands")) or self.database.dialect.is_private()

    def read_host(self, db: Session) -> Host:
        name, labels = self.info["host"], self.info.get("labels", ())
        former_names = known_hosts.former_names(db, self.database.app)[name]
        return Host(name, frozenset(labels), frozenset(former_names))

    def join(self) -> None:
        def insert(db: Session) -> int:
            change, key = rulebook.begin(db, self.database.app), self.presence.key
            # It has a row already if the answer to its join was lost, or later commits were.
            for owner in nodes.listed(db, change.app):
                if owner.presence == key:
                    nodes.reap(change, owner, "lost commits and joined again", lease_expired=False)
            change.version = True  # so that a node that was alone looks after this one
            change.close()
            self.info["runs_stored_commands"] = self.runs_stored_commands
            lease = int(self.lease * SECOND)
            return nodes.join(change, key, socket.gethostname(), os.getpid(), lease, self.info)

        if self.database.dialect.is_server:
            # What dead nodes have left running here is ended first. Other nodes may take back
            # those jobs while this one cannot reach the database, or cannot write a file.
            list(self._ended_leftovers())
        sent = lease_clock()
        self.id = self.database.transact(insert)
        self.renewed = sent
        self._confirmed = 0

    def change(
        self, work: Callable[[Change], T], now: int | None = None, *, durable: bool | None = None
    ) -> tuple[T, Change]:
        """One transaction of this node's. Raises Reaped if the others have given it up."""
        self.turn += 1
        sent = lease_clock()

        def apply(db: Session) -> tuple[T, Change]:
            nodes.renew(db, self._renewal(sent))
            change = rulebook.begin(db, self.database.app, now, self.catalog)
            result = work(change)
            change.flush()
            for observer in self.observers:
                observer(change)
            change.close()
            return result, change

        result, change = self.database.transact(apply, durable)
        self.renewed = sent
        self._confirmed = self.turn
        self.measures.count(change.tallies.samples, change.now)
        self.unfolded_tallies += change.tallies.unfolded
        return result, change

    def save_measures(self) -> None:
        """Saves some of those that it has gathered."""
        save = partial(self.measures.save_some, app=self.database.app)
        self.database.transact(save, durable=False)
        self.measures.forget_saved()

    def fold_tallies(self) -> None:
        """Folds as many rows as it has added, unless another node is folding them."""

        def fold(db: Session) -> bool:
            return tallies.lock(db, self.database.app) and tallies.fold(db, self.database.app)

        while self.unfolded_tallies > 0 and self.database.transact(fold):
            self.unfolded_tallies -= tallies.FOLDED_AT_ONCE
        self.unfolded_tallies = 0

    def _renewal(self, sent: float) -> Renewal:
        stuck_for = None if self.stuck_since is None else int((sent - self.stuck_since) * SECOND)
        lease = int(self.lease * SECOND)
        return Renewal(self.id, self.presence.key, lease, self.turn, self._confirmed, stuck_for)

    def change_and_log(self, work: Callable[[Change], T]) -> T:
        """Like `change`, and then logs the events that the transaction recorded."""
        result, change = self.change(work)
        journal.events(change.events)
        return result

    def declare(self, declared: Declarations) -> Declared:
        def store(change: Change) -> Declared:
            release = declarations.declare(change, declared, self.id)
            host_copies.update(change)
            return Declared(release, change.now)

        return self.change_and_log(store)

    def reassert(self, declared: Declarations, release: int) -> None:
        def store(change: Change) -> None:
            declarations.reassert(change, declared, release)
            host_copies.update(change)

        # Or all nodes would line up for the app's row, ahead of those that recover the dead.
        if not self.database.read(lambda db: fleet.is_overridden(db, self.id)):
            self.change_and_log(store)

    def describe(self, **info: Any) -> None:
        self.info |= info
        self.change(lambda change: nodes.describe(change.db, self.id, self.info))

    def withdraw(self) -> None:
        self.info["retiring"] = True
        self.change(lambda change: nodes.withdraw(change, self.id, self.info))

    def recover(self) -> set[int]:
        """Takes back the jobs of dead nodes. Returns the ids of the nodes that are left."""
        database = self.database
        now, everyone = database.read(lambda db: (db.now(), nodes.listed(db, database.app)))
        expired = self._lease_expiry.see(everyone, now, lease_clock())
        self.shortest_lease = min((owner.lease for owner in everyone), default=self.lease)
        left = {owner.id for owner in everyone}
        # In an order of its own, so that nodes which recover at once share the work.
        for owner in random.sample(everyone, len(everyone)):
            if owner.id == self.id:
                continue
            if is_gone(database, owner):
                local = liveness.presence_of(database.dialect, owner.presence)
                if local.end_processes() and self._reap(owner, "died", lease_expired=False):
                    local.remove()
                    left.remove(owner.id)
            elif (
                database.dialect.is_server
                and owner.id in expired
                and self._reap(owner, "stopped renewing its lease", lease_expired=True)
            ):
                left.remove(owner.id)
        return left

    def _reap(self, owner: Owner, cause: str, *, lease_expired: bool) -> bool:
        settled = self.change_and_log(
            lambda change: nodes.reap(change, owner, cause, lease_expired=lease_expired)
        )
        for one in settled or ():
            journal.ended(one)
        return settled is not None

    def clear_leftovers(self) -> None:
        """Ends what is left of this machine's dead nodes that others have already given up."""
        for found in self._ended_leftovers(except_key=self.presence.key):
            listed = self.database.read(lambda db: nodes.listed(db, self.database.app))
            if all(owner.presence != found.key for owner in listed):
                found.remove()

    def _ended_leftovers(self, except_key: str = "") -> Iterator[Presence]:
        for found in presence.all_in(self.database.dialect.run_folder(), self.database.app):
            if found.key != except_key and found.is_dead() and found.end_processes():
                yield found

    def leave(self) -> None:
        while self.measures:
            self.save_measures()
        self.fold_tallies()
        self.database.change(lambda change: nodes.leave(change, self.id), audited=False)
        self.presence.remove()
