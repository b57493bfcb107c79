"""The sizes past which Fusee refuses or cuts."""

PAYLOAD = 1_000_000  # bytes of JSON: a job's arguments, and its result
META = 8_192  # bytes of JSON: what travels with a job besides its arguments
NESTING = 100  # levels of lists and objects in that JSON
NAME = 200  # characters: a task, a schedule
SHORT_NAME = 64  # characters: an app, a queue, a host, a label
HOSTS = 256  # names and patterns in one `hosts`
TEXT = 100_000  # characters: a command, a description, a variable, a unique key
NOTE = 1_000  # characters kept of a heartbeat's note
ERROR = 20_000  # characters kept of an error and its traceback
MAILED_OUTPUT = 8 * 1024 * 1024  # bytes; few mail servers take much more
ENV_FILE = 64 * 1024  # bytes
OUTPUT = 128 * 1024  # bytes kept of an attempt's output: half from its start, half from its end
SHARED_OUTPUT = 8 * 1024  # bytes kept with each job of what any of several may have written
ATTEMPTS = 100  # attempts kept of one job
CATCH_UP = 100  # runs that missed="all" makes up for
SCHEDULE_ARGS = 10_000  # bytes of JSON: the arguments of a data schedule
RECENT_RUNS = 20  # runs that a data schedule remembers
REQUEST_ROWS = 2_000  # jobs that a node stores for its running jobs in one turn
REQUEST_SIZE = 2_000_000  # characters of arguments in one such request
CONCURRENT_BYTES = 8_000_000  # of arguments; a worker with this many takes no further job
BLOCKED_LOOP = 10.0  # seconds for which an async job may keep the others in its loop from running
BATCH_ITEMS = 10_000  # the largest `size` of a batch
BATCH_BYTES = 16_000_000  # of JSON: items that make a batch full, however few they are
PIPELINE_STEPS = 1_000
CRASHES = 3  # deaths after which a job fails
STEPS = 50_000  # steps and waits of one job
STEP_BYTES = 50_000_000  # of JSON, in all the steps of one job
CHILDREN = 10_000  # jobs in one `job.run`
CHILDREN_BYTES = 10_000_000  # of JSON: the arguments of those jobs, and their results
SIGNAL_NAMES = 100  # in one `job.wait_for`
REPLY = 2_000_000  # bytes of one line that a command replies, or that a poll prints
FURTHER_JOBS = 10_000  # jobs that one attempt of a command enqueues, or one poll finds
FURTHER_SIZE = 16_000_000  # bytes of their arguments
UNREAD_SECONDS = 60  # how long a resident process may leave a job unread
NAMES_IN_LIST = 16  # resources that one job uses, or arguments that make a command's key
