"""What a node knows of its app. It reads that again only when the app's counters have moved."""

import logging
import math
import time
from collections.abc import Callable

from fusee.model.calls import keys
from fusee.model.declarations.tasks import Declarations, TaskSpec
from fusee.model.environment.of_commands import with_app_variables
from fusee.model.jobs.lanes import Lane
from fusee.model.nodes.coverage import Reach
from fusee.model.nodes.maintenance import NO_MAINTENANCE, Maintenance
from fusee.model.schedules import each_host
from fusee.node import journal
from fusee.node.cluster.membership import Membership
from fusee.node.pacing import LONGEST_POLL
from fusee.node.settings import Settings
from fusee.node.shortcut import Shortcut
from fusee.store import catalog, clock, fleet, resource_lines
from fusee.store.catalog import Catalog
from fusee.store.db.dialects.base import Session
from fusee.store.hosts import maintenance
from fusee.store.jobs import control
from fusee.store.jobs.rules import limits, ordering, resources
from fusee.store.queries import outlook
from fusee.store.queries.outlook import Outlook
from fusee.store.queries.ready_lanes import ReadyLanes
from fusee.store.schedules import schedule_rows

# Gives the tasks that deliver alerts, from the declarations and whether the store is trusted.
BuiltIn = Callable[[Session, Declarations, bool], list[TaskSpec]]
_UNSEEN = -1
_BEFORE_ALL_GATES = _BEFORE_ALL_LINES = -1


class Knowledge:
    def __init__(self, member: Membership, settings: Settings, built_in: BuiltIn) -> None:
        self._member = member
        self._app = member.database.app
        self._settings = settings
        self._built_in = built_in
        self._declared = Declarations([], [], [])
        self._release = 0
        self._abilities = 0  # a hash of its queues, and of the names of its tasks
        self._released = 0  # when
        self._has_withdrawn = False
        self._version: int | None = _UNSEEN
        self._signals: int | None = _UNSEEN
        self._departures: int | None = None
        self._latest_time = 0
        self._distrusted: set[str] = set()
        self._gate_reached: int | None = None
        self._line_reached: int | None = None
        self._ordered: set[str] | None = None  # the ordered tasks, as they were last declared
        self._is_behind_a_departure = False
        self._placements: list[int] = []  # of the schedules that this node fires
        self._maintenance = NO_MAINTENANCE
        self._has_said_it_is_paused = False
        self.is_paused = False  # Its host is in maintenance.
        self.ready_lanes = ReadyLanes(self._app)
        self.shortcut = Shortcut(self._app)
        member.observers.append(self.shortcut.observe)
        self.has_clock_stepped_back = False
        self.stops: dict[int, str] = {}  # running jobs that an operator has cancelled
        # After a change, any gate may have room. They are all looked at, a few in each turn.
        self.gates_to_open: list[int] = []
        # So are the lines, when an ordered task has changed. This node's last turn may have come
        # after that deploy, and have gone by the options from before it.
        self.lines_to_open: list[int] = []

    @property
    def has_work_for_a_turn(self) -> bool:
        is_sweeping = bool(self.gates_to_open or self.lines_to_open)
        is_sweeping |= self._gate_reached is not None or self._line_reached is not None
        return is_sweeping or self.has_clock_stepped_back

    @property
    def next_whole_look(self) -> float:
        """On the monotonic clock. Until then a look may pass over some ready jobs."""
        ends = (self.ready_lanes.narrow_until, self.shortcut.ends)
        return min((end for end in ends if end > time.monotonic()), default=math.inf)

    def ready_lanes_in(self, found: Outlook) -> list[Lane]:
        """Those that this node serves."""
        reader, database = self.ready_lanes, self._member.database
        if fronts := found.fronts:
            return self.own(database.read(lambda db: reader.with_keys(db, sorted(fronts))))
        lanes, is_whole = [], found.fronts is None
        if found.first_lane is not None:
            is_whole = time.monotonic() >= reader.narrow_until
            lanes = reader.without_reading(found.first_lane, found.last_lane)
            lanes = self.own(lanes or database.read(reader.read))
        if is_whole:
            self.shortcut.begin(lanes)
        return lanes

    def own(self, lanes: list[Lane]) -> list[Lane]:
        """Those that this node serves."""
        coverage = self._member.catalog.own_coverage
        return [lane for lane in lanes if coverage.covers(lane)]

    def declare(self, declared: Declarations) -> None:
        self._release, self._released = self._member.declare(declared)
        self._declared = declared
        settings, tasks = self._settings, sorted(task.name for task in declared.tasks)
        runs_stored_commands = self._member.runs_stored_commands
        abilities = (sorted(settings.queues or ()), tasks, runs_stored_commands, settings.drain)
        self._abilities = keys.number_for(abilities)
        self.forget()

    def group(self) -> int | None:
        """Equal for nodes that can start the same jobs. None if this one can start none."""
        reach = self._member.catalog.reach
        if reach is None or self.is_paused:
            return None
        placements = sorted(filter(reach.host.matches, self.ready_lanes.placements_seen))
        return keys.number_for((self._abilities, placements))

    def withdraw(self) -> None:
        """From now on the other nodes' code decides, as it would if this node had left."""
        if self._release:
            self._member.withdraw()
            self._release, self._has_withdrawn = 0, True
            self._declared = self._declared._replace(notify=[])  # so the stored list applies
            self.forget()

    def forget(self) -> None:
        self._version = self._signals = _UNSEEN

    def declare_again(self) -> None:
        """After the node has joined under a new id."""
        if self._release:
            self.declare(self._declared)
        self.stops = {}

    def look(self) -> Outlook:
        found = self._member.database.read(self._look)
        if self._is_behind_a_departure and self._release:
            self._member.reassert(self._declared, self._release)
            self._is_behind_a_departure = False
            found = self._member.database.read(self._look)
        if self._maintenance.periods and self._member.catalog.maintenance.expired:
            self._member.change_and_log(maintenance.close_expired)
            found = self._member.database.read(self._look)
        if self.is_paused != self._has_said_it_is_paused:
            self._say_whether_paused()
        return found

    def _say_whether_paused(self) -> None:
        """A turn that began before the pause may claim after it, so `--wait` waits for this."""
        self._member.describe(is_paused=self.is_paused)
        self._has_said_it_is_paused = self.is_paused
        if self.is_paused:
            journal.say("in maintenance: running jobs finish, and nothing starts")
        else:
            journal.say("the maintenance is over")

    def _look(self, db: Session) -> Outlook:
        placements = self._placements
        found = self.shortcut.look(db, placements)
        if (found.version, found.signals) != (self._version, self._signals):
            if found.version != self._version:
                self._read_tasks(db, found.version)
            self._read_signals(db)
            self._version, self._signals = found.version, found.signals
            found = found._replace(now=db.now())
            self.shortcut.end()
            if self._placements != placements or found.fronts is not None:
                return self._look(db)
        if self._maintenance.periods or self._member.catalog.maintenance.periods:
            self._follow_maintenance(self._maintenance._replace(now=found.now))
        if self.is_paused:  # The cursors stay, so each schedule's `missed` applies afterwards.
            found = found._replace(next_runs={})
        self.has_clock_stepped_back |= found.now < self._latest_time - clock.LEAST_STEP
        self._latest_time = found.now
        if found.now < self._released:  # or every later claim would seem older than the code
            self._released = self._member.catalog.released = found.now
        if self._gate_reached is not None and not self.gates_to_open:
            self.gates_to_open, self._gate_reached = limits.gates_after(
                db, self._app, self._gate_reached
            )
            if self._gate_reached is None and any(resource_lines.first_waiters(db, self._app)):
                self.gates_to_open.append(resources.lock_id(self._app))
        if self._line_reached is not None and not self.lines_to_open:
            self.lines_to_open, self._line_reached = ordering.lines_after(
                db, self._app, self._line_reached
            )
        return found

    def _follow_maintenance(self, latest: Maintenance) -> None:
        """It may end by the clock alone, with no signal."""
        catalog = self._member.catalog
        if latest.current != catalog.maintenance.current:
            catalog.forget()
            self._gate_reached = _BEFORE_ALL_GATES
        catalog.maintenance = latest
        self.is_paused = latest.is_on(latest.period_of(self._member.info["host"]))

    def _read_tasks(self, db: Session, version: int | None) -> None:
        stored = catalog.stored(db, self._app)
        trusted = self._member.runs_stored_commands
        if not trusted:
            self._warn_of({task.name for task in stored})
            stored = []
        host = self._member.read_host(db)
        templates = fleet.template_names(db, self._app)
        declared = each_host.with_copies(self._declared, stored, host.name, templates)
        tasks = [*stored, *declared.tasks, *self._built_in(db, declared, trusted)]
        known = {task.name: task for task in with_app_variables(tasks, declared)}
        reach = (
            None
            if self._has_withdrawn
            else Reach(self._release, self._settings.queues, known, host)
        )
        self._placements = schedule_rows.placements_of(db, self._app, host)
        self.ready_lanes.keep_to(None if host.plays_all else host.names, self._settings.queues)
        before = self._member.catalog
        self._member.catalog = Catalog(self._app, known, version, reach, self._released)
        self._member.catalog.paused = before.paused
        self._member.catalog.maintenance = before.maintenance
        traces = outlook.traces(db, self._app)
        self._latest_time = max(self._latest_time, traces.latest_time)
        self._is_behind_a_departure |= self._departures not in (None, traces.departures)
        self._departures = traces.departures
        ordered = ordering.declarations(db, self._app)
        if self._ordered not in (None, ordered):
            self._line_reached = _BEFORE_ALL_LINES
        self._ordered = ordered
        self._gate_reached = _BEFORE_ALL_GATES

    def _warn_of(self, distrusted: set[str]) -> None:
        if fresh := sorted(distrusted - self._distrusted):
            journal.say(
                f"not running the stored commands {', '.join(fresh[:10])}: others can write this "
                "database, and so could add any command. If you trust them all, pass "
                "--allow-stored-commands.",
                logging.WARNING,
            )
        self._distrusted |= distrusted

    def _read_signals(self, db: Session) -> None:
        self.stops = control.stop_requests(db, self._app, self._member.id)
        self._maintenance = maintenance.read(db, self._app, self._latest_time)
        paused = fleet.paused_since(db, self._app).keys()
        if paused and not self._settings.drain:  # A drain must not end with jobs unseen.
            known = self._member.catalog.known.values()
            usual = {task.options.get("queue", "default") for task in known}
            self.ready_lanes.pass_over(set(paused), usual, LONGEST_POLL)
        else:
            self.ready_lanes.pass_over((), (), 0.0)
        if set(paused) != set(self._member.catalog.paused):
            self._member.catalog.paused = set(paused)
            self._gate_reached = _BEFORE_ALL_GATES
