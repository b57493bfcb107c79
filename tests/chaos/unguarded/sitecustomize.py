"""Takes one guard out of every Python process of a run, to show that the checker notices."""

import os
from types import SimpleNamespace


def token():
    """A node that was given up for dead carries on under its old claims."""
    from fusee.store import nodes

    renew = nodes.renew

    def carry_on(db, renewal):
        lenient = SimpleNamespace(require=lambda refuse, *statement: db.execute(*statement))
        renew(lenient, renewal)

    nodes.renew = carry_on


def freeze():
    """Jobs run on when their node's lease ends."""
    from fusee.node.keeper.freezer import Freezer

    assert Freezer.check
    Freezer.check = lambda self: None


def sweep():
    """Jobs are taken back with no look for what is left of their processes."""
    from fusee.system.processes.presence import Presence

    assert Presence.end_processes
    Presence.end_processes = lambda self, *args: True


globals()[os.environ["CHAOS_WITHOUT"]]()
