"""A node with no processes, for tests of what its turns do to the database."""

import statistics
import time

from fusee.model.jobs import outcome
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.results import Results
from fusee.node.settings import Settings
from fusee.node.turns import Turns
from fusee.system.clock import ticks


class RoomForTwo:
    room = 2

    def wanted(self, lane):
        return self.room

    def assign(self, lane, claims):
        placed = claims[: self.room]
        self.room -= len(placed)
        return placed


class SteppedNode:
    """It takes a turn only when the test asks, and runs nothing."""

    def __init__(self, app, info, **settings):
        self.results = Results()
        self.member = Membership(app.store, 600, info)
        self.member.join()
        self.turns = Turns(self.member, Settings(**settings), self.results)
        self.turns.knowledge.declare(app.registry.declarations())

    def take_turn(self):
        turn = self.turns.take(self.turns.look(), RoomForTwo)
        claimed = turn.change.claimed if turn else []
        for claim in claimed:
            self.results.ended(claim, outcome.Outcome(outcome.DONE), ticks(), ticks())
        return [claim.id for claim in claimed]

    def run_each(self, tasks):
        """One job of each, which the very next turn must claim. The median seconds of a turn."""
        spans = []
        for task in tasks:
            job = task.enqueue()
            began = time.perf_counter()
            assert self.take_turn() == [job.id]
            spans.append(time.perf_counter() - began)
        return statistics.median(spans)
