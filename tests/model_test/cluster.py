"""Two hosts whose nodes take real turns, for the searches that judge one feature by themselves."""

from typing import NamedTuple

from fusee.model import states
from fusee.store import nodes
from fusee.store.db import schema
from fusee.store.jobs import pruning
from model_test import program
from model_test.driver import PLENTY, START, PlayedNode, Room
from model_test.invariants import require
from model_test.reference import MINUTE


class Row(NamedTuple):
    id: int
    task: str
    state: int
    args: str
    parent: int | None
    attempt: int
    error: str | None

    @property
    def is_over(self):
        return self.state in states.FINISHED


_COLUMNS = ", ".join(Row._fields)
_ROWS = f"SELECT {_COLUMNS} FROM fusee_job UNION ALL SELECT {_COLUMNS} FROM fusee_history"


class Cluster:
    """A subclass has `declare`, `happen` and `finish`, and judges in `changed` and `claimed`."""

    def __init__(self, stage, random):
        stage.clear()
        self.stage, self.store, self.pick = stage, stage.store, random.choice
        self.now, self.rows, self.nodes = START, {}, []
        self.app = None

    @classmethod
    def play(cls, stage, random, steps=40):
        world = cls(stage, random)
        try:
            world.deploy()
            world.nodes += map(world._new_node, program.HOSTS)
            for _ in range(steps):
                world.happen()
                world.observe()
                world.pass_time(1000)
            world.finish()
        finally:
            for node in world.nodes:
                node.member.presence.remove()

    def query(self, sql):
        return self.store.read(lambda db: db.query(sql))

    def pass_time(self, micros):
        self.store.advance_clock(micros)
        self.now += micros

    def deploy(self):
        self.app = type(self.stage.app_of("old", ()))(self.store.address, timezone="UTC")
        self.declare(self.app)
        for node in self.nodes:
            node.turns.knowledge.declare(self.app.registry.declarations())

    def _new_node(self, host):
        node = PlayedNode(self.store, None, host)
        node.turns.knowledge.declare(self.app.registry.declarations())
        return node

    def kill_node(self):
        dead = self.pick(self.nodes)
        print(dead, "is killed")
        self.nodes.remove(dead)
        self.nodes.append(self._new_node(dead.host))
        owners = self.store.read(lambda db: nodes.listed(db, self.store.app))
        [owner] = [owner for owner in owners if owner.id == dead.member.id]
        self.nodes[0].member.change(
            lambda change: nodes.reap(change, owner, "died", lease_expired=False)
        )
        dead.member.presence.remove()

    def running(self):
        return [(node, claim) for node in self.nodes for claim in node.running.values()]

    def is_told_to_end(self, job):
        return bool(self.query(f"SELECT 1 FROM fusee_job WHERE id = {job} AND stop_reason > 0"))

    def turn(self, node, room):
        if not (turn := node.turns.take(node.turns.look(), lambda: Room(room))):
            return False
        node.reported = {}
        self.observe()
        for claim in turn.change.claimed:
            node.running[claim.id] = claim
            self.claimed(node, claim)
        return True

    def any_turn(self):
        self.turn(self.pick(self.nodes), self.pick([0, 1, PLENTY]))

    def rest(self):
        is_idle = any(not sum(self.turn(node, PLENTY) for node in self.nodes) for _ in range(200))
        require(is_idle, "nodes come to rest")

    def observe(self):
        before, self.rows = self.rows, {row[0]: Row(*row) for row in sorted(self.query(_ROWS))}
        for row in self.rows.values():
            if row.id not in before or before[row.id].state != row.state:
                print("   ", row.id, row.task, row.args, states.NAMES[row.state], row.error or "")
                self.changed(before.get(row.id), row)

    def unfinished(self, task):
        return [row for row in self.rows.values() if row.task == task and not row.is_over]

    def check_all_is_pruned(self):
        self.pass_time(MINUTE)
        for _ in range(4):  # A parent goes first, and then its children.
            self.store.change(pruning.Pruner(pruning.Retention(0, 0)).prune)
        for table in schema.JOB, schema.HISTORY, *schema.DURABLE:
            require(not self.query(f"SELECT 1 FROM {table.name}"), "all is pruned", table.name)
