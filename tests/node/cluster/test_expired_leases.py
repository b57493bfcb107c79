"""When one node takes another for dead."""

import pytest

from fusee.node.cluster.lease_expiry import LeaseExpiry
from fusee.store.nodes import Owner

SECOND = 1_000_000


def first_lapse(looks, renewal, database_time=lambda clock: clock):
    """The first of the looks at which a node with a lease of 15 s has lapsed."""
    lapses = LeaseExpiry()
    for clock in looks:
        renewed = int(database_time(renewal(clock)) * SECOND)
        owner = Owner(7, "", "", 0, 0, renewed, renewed + 15 * SECOND, None, "{}")
        if lapses.see([owner], int(database_time(clock) * SECOND), clock):
            return clock


def halves(start, end):
    return [n / 2 for n in range(2 * start, 2 * end)]


def until_109(clock):
    return min((clock - 1.25) // 3 * 3 + 1.25, 109.25)


def test_a_node_lapses_one_lease_after_its_last_renewal():
    assert first_lapse(halves(100, 200), until_109) == 124.5


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_databases_clock_ends_no_lease_and_prolongs_none(step):
    def stepped(clock):
        return 10_000 + clock + step * (clock > 109.3)

    assert first_lapse(halves(100, 200), lambda clock: clock // 3 * 3, stepped) is None
    assert 123.5 <= first_lapse(halves(100, 200), until_109, stepped) <= 124.5


def test_after_an_outage_a_node_has_a_whole_lease_to_come_back():
    assert first_lapse(halves(100, 111) + halves(171, 200), until_109) == 186
