"""A node finds every ready lane that it may take, however the lanes come and go."""

import random

import pytest

from fusee.model.jobs.lanes import UNADMITTED, Lane, LaneKind
from fusee.store.queries.ready_lanes import ReadyLanes

QUEUES = [f"queue{number}" for number in range(8)]
LANES = [
    UNADMITTED,
    UNADMITTED._replace(task="plain"),
    Lane(LaneKind.ALERTS, "elsewhere"),
    *(
        Lane(kind, queue, task, hosts=hosts)
        for queue in QUEUES
        for kind, task in ((LaneKind.FUNCTIONS, "plain"), (LaneKind.COMMANDS, None))
        for hosts in ((), ("mine",), ("other",), ("m*",))
    ),
]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_no_lane_of_its_queues_and_names_is_passed_over(project):
    app, dice = project.load("").app, random.Random(1)
    reader = ReadyLanes(app.name)

    def make_ready(db, lanes):
        db.execute("DELETE FROM fusee_job")
        columns = ["app", "task", "queue", *UNADMITTED.columns]
        rows = [(app.name, "plain", lane.queue, *lane.columns.values()) for lane in lanes]
        db.insert("fusee_job", columns, rows)

    for _ in range(40):
        ready = dice.sample(LANES, dice.choice([0, 1, 5, 30, len(LANES)]))
        queues = dice.sample(QUEUES, dice.randint(1, 5))
        app.store.transact(lambda db, ready=ready: make_ready(db, ready))
        reader.keep_to(["mine"], queues)
        expected = {
            lane
            for lane in ready
            if lane.hosts == ("mine",)
            or (lane.hosts != ("other",) and (lane.queue in queues or not lane.has_queue))
        }
        assert app.store.read(reader.read) == sorted(expected, key=lambda lane: lane.key)
        assert set(app.store.read(ReadyLanes(app.name).read)) == set(ready)


def test_between_whole_reads_it_passes_over_many_paused_queues(local):
    shop = local.load("@app.task\ndef plain(): ...")
    store, paused = shop.app.store, {f"paused{number}" for number in range(100)}
    for queue in (*paused, "seen"):
        shop.plain.using(queue=queue).enqueue()
    reader = ReadyLanes(store.app)
    reader.pass_over(paused, ["default"], seconds=3600)

    def queues():
        return {lane.queue for lane in store.read(reader.read)}

    assert queues() == {*paused, "seen"}
    for queue in "default", "new":
        shop.plain.using(queue=queue).enqueue()
    assert queues() == {"default", "seen"}
    reader.narrow_until = 0.0
    assert queues() == {*paused, "default", "seen", "new"}
