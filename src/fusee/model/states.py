"""A job's states as stored. The numbers are part of the database format."""

READY = 1
RUNNING = 2
SCHEDULED = 3  # waits for its time
BLOCKED = 4  # waits for a place at its gate
WAITING = 5  # waits for other jobs
DONE = 6
FAILED = 7
CANCELLED = 8

FINISHED = (DONE, FAILED, CANCELLED)

NAMES = {
    SCHEDULED: "scheduled",
    BLOCKED: "blocked",
    WAITING: "blocked",
    READY: "ready",
    RUNNING: "running",
    DONE: "done",
    FAILED: "failed",
    CANCELLED: "cancelled",
}
