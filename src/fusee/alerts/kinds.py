"""The documented values of an alert's `kind`, which also name its incident."""

from fusee.store.queries.problems import ProblemKind

# These are events, which a node sees in the transaction that records them.
FAILED = "failed"
FAILING = "failing"
STALLED = "stalled"
NODE_DIED = "node died"

# These are states, which the health check reports too.
HALTED = ProblemKind.HALTED.value
OVERDUE = ProblemKind.OVERDUE.value
KEEPS_FAILING = ProblemKind.KEEPS_FAILING.value
NO_NODE = ProblemKind.NO_NODE.value

RECOVERED = "recovered"
TEST = "test"

# A task may have several of these incidents at once. It has recovered when the last one ends.
OF_FAILURES = frozenset({FAILED, FAILING, STALLED, HALTED, OVERDUE, KEEPS_FAILING})
# The subject of these is no task, so no schedule's own list of targets applies.
OF_WHOLE_APP = frozenset(
    {
        NODE_DIED,
        NO_NODE,
        ProblemKind.STUCK.value,
        ProblemKind.NO_WORKER.value,
        ProblemKind.NO_HOST.value,
        ProblemKind.UNSERVED_QUEUE.value,
        ProblemKind.UNKNOWN_RESOURCE.value,
    }
)
