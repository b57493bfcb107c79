"""A few nodes watch for new work on behalf of all that can start the same jobs."""

import pytest
from support.stepped_node import SteppedNode

from fusee.node.cluster.watch import Load, Watch
from fusee.node.pacing import Pacing
from fusee.system.ipc.poller import Poller

APP = """
    @app.task
    def plain(): ...
"""


class WatchingNode(SteppedNode):
    def __init__(self, app, info=None, **settings):
        super().__init__(app, info or {}, **settings)
        self.load = Load.LIGHT
        self.watch = Watch(self.member, self.turns.knowledge.group, lambda: self.load)


def watching(nodes):
    """The places in the list of those that watch, once all have had time to hear of each other."""
    for node in nodes * 2:
        node.turns.look()
        node.watch.review()
    return [place for place, node in enumerate(nodes) if node.watch.is_watcher]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_the_three_least_loaded_watch_and_a_silent_one_is_relieved(project):
    app = project.load(APP).app
    nodes = [WatchingNode(app) for _ in range(5)]
    assert watching(nodes) == [0, 1, 2]
    nodes[0].load, nodes[3].load = Load.HALF, Load.FULL
    assert watching(nodes) == [1, 2, 4]
    nodes[0].load = Load.LIGHT
    assert watching(nodes) == [1, 2, 4]
    for node in nodes:
        node.load = Load.FULL
    assert len(watching(nodes)) == 3

    silent = nodes.pop(watching(nodes)[0])
    assert len(watching(nodes)) == 2
    app.store.advance_clock(int(silent.member.lease / 2 * 1e6))
    for node in nodes:
        node.member.change(lambda change: None)
    assert len(watching(nodes)) == 3


def test_nodes_that_can_start_other_jobs_have_watchers_of_their_own(local):
    shop = local.load(APP)
    nodes = [WatchingNode(shop.app, queues=frozenset({"default"})) for _ in range(4)]
    nodes.append(WatchingNode(shop.app, {"labels": ["gpu"]}, queues=frozenset({"default"})))
    nodes.append(WatchingNode(shop.app, queues=frozenset({"mail"})))
    assert watching(nodes) == [0, 1, 2, 5]
    job = shop.plain.using(hosts="gpu").enqueue()
    assert [node.take_turn() for node in nodes] == [[], [], [], [], [job.id], []]
    assert watching(nodes) == [0, 1, 2, 4, 5]


@pytest.mark.databases("sqlite", "postgres")
def test_a_hint_reaches_only_a_watcher(project):
    shop, poller = project.load(APP), Poller()
    shop.app.store.check_readable()
    watcher, relieved = (Pacing(poller, shop.app.store.dialect, key) for key in "ab")
    watcher.listen(is_watcher=True)
    relieved.listen(is_watcher=True)
    relieved.listen(is_watcher=False)
    while not watcher.was_hinted:
        shop.plain.enqueue()
        poller.wait(1)
    assert not relieved.was_hinted
    watcher.close()
    poller.close()


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_of_nodes_with_the_same_names_only_the_latest_declares_again_after_a_departure(project):
    app = project.load(APP).app
    *nodes, leaving = [SteppedNode(app, {}) for _ in range(4)]
    for node in nodes:
        node.turns.look()
    before = [node.member.turn for node in nodes]
    leaving.member.leave()
    for node in nodes:
        node.turns.look()
    assert [node.member.turn - turn for node, turn in zip(nodes, before, strict=True)] == [0, 0, 1]
