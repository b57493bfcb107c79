"""Every option of a job, call, command, schedule and loop, each defined once in `OPTIONS`.

Python, TOML, the command line, HTTP and the manual's tables all read that table. To add an option,
add one record to it and run `make docs`.

`parse` turns what users write into plain JSON data, and reads its own output unchanged.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple

from fusee.errors import UsageError, suggest
from fusee.model import limits
from fusee.model.declarations import mail, retry, targets
from fusee.model.nodes.hosts import parse_hosts
from fusee.timing.durations import parse_rate, seconds
from fusee.timing.moments import DAY, from_micros, to_micros
from fusee.timing.typed import begins_with_year, shown

Options = dict[str, Any]
Parser = Callable[[Any, str], Any]  # It takes a value and, for its error messages, a name.
Scope = Literal["job", "call", "command", "rule", "schedule", "loop", "node", "file"]


class ValueType(NamedTuple):
    """How values of one kind are checked, and how they are written outside Python."""

    parse: Parser
    json_type: Any  # The type of a value in JSON, from which the HTTP API takes its schema.
    placeholder: str = ""  # What stands for the value in `--help`.
    flag_type: type = str  # What the command line converts its text to. `bool` makes a switch.
    choices: tuple[str, ...] = ()
    repeatable: bool = False  # Its flag may be given several times.
    is_duration: bool = False  # It is stored in seconds, and shown as `5m`.


class Option(NamedTuple):
    name: str
    scope: Scope
    type: ValueType
    help: str  # Plain sentences, for `--help`, the OpenAPI description and the manual.
    details: str = ""  # Markdown that only the manual adds to the help.
    default: Any = None  # In the form that `parse` gives.
    default_text: str = ""  # The default in words, where its value does not say enough.
    placeholder: str = ""  # Replaces the placeholder of its type.
    has_flag: bool = True
    flag_name: str = ""  # Only where the flag is not named after the option.
    # The web may set only what is marked here, so a new option starts out refused. Nothing that
    # can run a program or send data elsewhere may be marked.
    web_edit: bool = False  # An edit of a schedule may set it.
    web_enqueue: bool = False  # A caller may set it for one job.

    def __call__(self, value: object, what: str) -> Any:
        """Checks a value, and returns it in its stored form."""
        return self.type.parse(value, what)

    @property
    def flag(self) -> str:
        return "--" + (self.flag_name or self.name.replace("_", "-"))


def check_name(value: object, what: str, longest: int = limits.NAME) -> str:
    if (
        not isinstance(value, str)
        or not 0 < len(value) <= longest
        or not value.isprintable()
        or value != value.strip()
    ):
        raise UsageError(
            f"{what} is {shown(value)}; a name is 1 to {longest} printable characters, "
            "with no blank at either end."
        )
    return value


def _queue(value: object, what: str) -> str:
    name = check_name(value, what, limits.SHORT_NAME)
    if "|" in name or "," in name:
        raise UsageError(f"{what} is {name!r}; a queue's name has no '|' or ','.")
    return name


def whole_number(low: int, high: int) -> ValueType:
    def parse(value: object, what: str) -> int:
        if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
            raise UsageError(f"{what} is {shown(value)}; give a whole number, {low} to {high}.")
        return int(value)

    return ValueType(parse, int, "N", flag_type=int)


def _boolean(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{what} is {shown(value)}; give true or false.")
    return value


def one_of(*choices: str) -> ValueType:
    def parse(value: object, what: str) -> str:
        word = str(value).lower()
        if word not in choices:
            names = ", ".join(choices)
            raise UsageError(
                f"{what} is {shown(value)}; give one of {names}.{suggest(word, choices)}"
            )
        return word

    return ValueType(parse, str, "|".join(choices), choices=choices)


def _positive_duration(value: object, what: str) -> float:
    if not (length := seconds(value, what)):
        raise UsageError(f"{what} is {shown(value)}; give a duration above 0, or leave it out.")
    return length


def _text(value: object, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or len(text) > limits.TEXT or "\0" in text:
        raise UsageError(
            f"{what} is {shown(value)}; give text of at most {limits.TEXT:,} characters, "
            "with no NUL."
        )
    try:
        text.encode()
    except UnicodeError:
        raise UsageError(f"{what} is {shown(value)}, which is not valid UTF-8.") from None
    return text


def _texts(value: object, what: str) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [_text(item, what) for item in items]


def _command(value: object, what: str) -> str | list[str]:
    words = _texts(value, what)
    if not words or not words[0].strip():
        raise UsageError(f"{what} is empty; give shell text, or a program and its arguments.")
    return value if isinstance(value, str) else words


def _files(value: object, what: str) -> list[str]:
    paths = _texts(value, what)
    if not all(paths):
        raise UsageError(f"{what} is empty; give the path of a file, or leave it out.")
    return [os.path.expanduser(path) for path in paths]


def _shell(value: object, what: str) -> str:
    if isinstance(value, bool):  # That is how subprocess takes it, so the mistake is common.
        raise UsageError(
            f"{what} is {value}, but it names a program, as '/bin/bash'. Leave it out: "
            "text is always run by a shell, and a list of arguments never is."
        )
    return _text(value, what)


def _env(value: object, what: str) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(name and "=" not in str(name) for name in value):
        raise UsageError(f"{what} must map names without '=' to text, as {{'LANG': 'C'}}.")
    return {_text(name, what): _text(text, f"{what}[{name!r}]") for name, text in value.items()}


def _unique(value: object, what: str) -> bool | str:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | int) or value == "":
        raise UsageError(f"{what} is {shown(value)}; give True, or a key such as 'order:7'.")
    return _text(str(value), what)


def _names(value: object, what: str) -> list[str]:
    given = value if isinstance(value, list | tuple) else [value]
    if len(given) > limits.NAMES_IN_LIST:
        raise UsageError(f"{what} has {len(given)} names; the limit is {limits.NAMES_IN_LIST}.")
    return [check_name(one, f"A name in {what}") for one in given]


def _resources(value: object, what: str) -> list[str]:
    """Python code gives what `app.resource` returned, and everything else gives names."""
    is_one = hasattr(value, "name") or not isinstance(value, list | tuple | set | frozenset)
    given: Any = [value] if is_one else value
    return sorted(set(_names([getattr(one, "name", one) for one in given], what)))


def _ordered(value: object, what: str) -> bool | str:
    if isinstance(value, bool):
        return value
    if str(value).lower() != "strict":
        raise UsageError(f"{what} is {shown(value)}; give true, false or 'strict'.")
    return "strict"


def _secret(value: object, what: str) -> list[str | int]:
    given = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return [
        one if type(one) is int and one >= 0 else check_name(one, f"A name in {what}")
        for one in given
    ]


def _meta(value: object, what: str) -> dict[str, Any]:
    """The command line and a job's row give it as JSON text."""
    import json

    try:
        given = dict(value) if isinstance(value, Mapping) else json.loads(value)  # type: ignore[arg-type]
        data = json.dumps(
            given, allow_nan=False, ensure_ascii=False, separators=(",", ":")
        ).encode()
        meta = json.loads(data)
    except (TypeError, ValueError, RecursionError):
        given = meta = None
    if not isinstance(meta, dict) or meta != given:
        raise UsageError(f'{what} is {shown(value)}; give a JSON object, as {{"tenant": 7}}.')
    advice = "Pass larger data as an argument."
    if len(data) > limits.META:
        raise UsageError(
            f"{what} takes {len(data):,} bytes, and may take {limits.META:,}. {advice}"
        )
    if (count := _count_containers(meta)) > limits.NESTING:
        raise UsageError(
            f"{what} has {count:,} lists and objects, and may have {limits.NESTING}. {advice}"
        )
    return meta


def _count_containers(data: object) -> int:
    count, pending = 0, [data]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            count += 1
            pending += value.values() if isinstance(value, dict) else value
    return count


def _rate(value: Any, what: str) -> str:
    count, period = parse_rate(value)
    return f"{count}/{period:.12g}s"


def _time(value: object, what: str) -> str:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = datetime.fromisoformat(value)
    if not isinstance(value, datetime):
        raise UsageError(f"{what} is {shown(value)}; give a time with its zone or offset.")
    return from_micros(to_micros(value, what)).isoformat()


def _duration_or_time(value: object, what: str) -> float | str:
    if isinstance(value, datetime) or (isinstance(value, str) and begins_with_year(value)):
        return _time(value, what)
    return _positive_duration(value, what)


def _retry(value: object, what: str) -> dict[str, Any]:
    return retry.policy_from(value).to_data()


def _time_of_day(value: object, what: str) -> str:
    from fusee.timing.recurrence.windows import format_clock, parse_clock

    return format_clock(parse_clock(value, what) % DAY)


def _copies(value: object, what: str) -> int | None:
    if isinstance(value, bool):
        return 1 if value else None
    return int(whole_number(1, 256).parse(value, what))


def _field_names(value: object, what: str) -> str | list[str]:
    names = [check_name(name, what) for name in listed(value)]
    if not names:
        raise UsageError(f"{what} is empty; give the name of a field, or a list of names.")
    return names[0] if len(names) == 1 else names


def unchecked(value: object, what: str) -> object:
    """For a value that can be checked only together with others, as the parts of a time rule."""
    return value


BOOLEAN = ValueType(_boolean, bool, flag_type=bool)
DURATION = ValueType(seconds, str | float, "DURATION", is_duration=True)
POSITIVE_DURATION = DURATION._replace(parse=_positive_duration)
NAME = ValueType(check_name, str, "NAME")
TEXT = ValueType(_text, str, "TEXT")
ENV_FILES = ValueType(_files, str | list[str], "FILE", repeatable=True)
MAIL_SETTINGS = (
    Option(
        "alert_mail",
        "file",
        ValueType(mail.parse_recipients, str | list[str]),
        help="Who gets every alert and recovery by plain mail.",
        details="See [mail](monitoring.md#alerts-and-a-daily-report-by-mail).",
    ),
    Option(
        "report_mail",
        "file",
        ValueType(mail.parse_recipients, str | list[str]),
        help="Who gets the report of the last day, once a day.",
    ),
    Option(
        "report_at",
        "file",
        ValueType(_time_of_day, str),
        help="When the report is sent, in the app's time zone.",
        default=mail.DEFAULT_REPORT_TIME,
    ),
    Option(
        "smtp",
        "file",
        ValueType(mail.parse_smtp, str),
        help="The server that takes all mail, as `smtp://user:${PASSWORD}@example.com:587`.",
        default_text="none: the machine's sendmail",
    ),
)
ALERT_TARGETS = ValueType(targets.parse_notify, str | list[str], "URL", repeatable=True)
_RULE_TEXT = ValueType(unchecked, str)
_WINDOWS = ValueType(unchecked, str | list[Any], "FROM-TO", repeatable=True)

_TABLE = (
    # Job options belong to a task, and one job may override them.
    Option(
        "queue",
        "job",
        ValueType(_queue, str, "NAME"),
        help="The queue that the job waits in.",
        details="A node serves all queues, or those of `--queues`. Queues take turns, so none "
        "starves another.",
        default="default",
        web_edit=True,
        web_enqueue=True,
    ),
    Option(
        "hosts",
        "job",
        ValueType(parse_hosts, str | list[str], "NAME", repeatable=True),
        help="Run only on nodes whose host or label matches one of these, as web1 or 'web*'.",
        details="See [hosts](hosts.md).",
        default_text="any",
    ),
    Option(
        "priority",
        "job",
        whole_number(-1_000_000_000, 1_000_000_000),
        help="Within a queue, higher runs first and then oldest first.",
        default=0,
        web_edit=True,
        web_enqueue=True,
    ),
    Option(
        "retry",
        "job",
        ValueType(_retry, int | bool | dict[str, Any], "N", flag_type=int),
        help="How many times a failed job is retried.",
        details="Give a number, or a [policy](queue.md#retries). The default policy is "
        '`Fibonacci(40, cap="1d")`.',
        default=retry.DEFAULT.to_data(),
        default_text=f"{retry.DEFAULT.retries}, and 0 for a schedule",
        web_edit=True,
    ),
    Option(
        "timeout",
        "job",
        POSITIVE_DURATION,
        help="End the job, and every process that it started, after this long.",
        details="That counts as a failure.",
        web_edit=True,
    ),
    Option(
        "stall",
        "job",
        POSITIVE_DURATION,
        help="End the job as a timeout does, when no heartbeat has come for this long.",
        web_edit=True,
    ),
    Option(
        "grace",
        "job",
        DURATION,
        help="The time between TERM and KILL.",
        default=5.0,
        web_edit=True,
    ),
    Option(
        "at_most_once",
        "job",
        BOOLEAN,
        help="Never start the job a second time, even after a crash.",
        details="An interruption fails it.",
        default=False,
        web_edit=True,
    ),
    Option(
        "unique",
        "job",
        ValueType(_unique, bool | str, flag_type=bool),
        help="Make no job while one with the same arguments is unfinished.",
        details="A key may be given instead of `True`. See [uniqueness](queue.md#uniqueness).",
        default=False,
        web_enqueue=True,
    ),
    Option(
        "unique_until",
        "job",
        one_of("finished", "started"),
        help="How long a job is unique. With started, one job may wait behind a running one.",
        default="finished",
    ),
    Option(
        "limit",
        "job",
        whole_number(1, 1_000_000),
        help="The most jobs of this task to run at once, over all nodes.",
        details="See [limits and rates](queue.md#limits-and-rates).",
        web_edit=True,
    ),
    Option(
        "rate",
        "job",
        ValueType(_rate, str, "COUNT/PERIOD"),
        help="The most starts in a period, over all nodes, as 20/m.",
    ),
    Option(
        "uses",
        "job",
        ValueType(_resources, str | list[str], "RESOURCE", repeatable=True),
        help="Resources whose limits and rates it shares with other tasks.",
        details="See [resources](flow-control.md#call-a-rate-limited-api).",
        web_edit=True,
    ),
    Option(
        "ordered",
        "job",
        ValueType(_ordered, bool | Literal["strict"], flag_type=bool),
        help="For each key, run one job at a time, in the order enqueued.",
        details='With `"strict"`, a job that has failed for good holds back the rest. See '
        "[order](flow-control.md#process-each-accounts-events-in-order).",
        default=False,
    ),
    Option(
        "fair",
        "job",
        BOOLEAN,
        help="Keys take turns within a priority, so one key's backlog delays no other.",
        details="See [fairness](flow-control.md#share-workers-between-tenants).",
        default=False,
    ),
    Option(
        "debounce",
        "job",
        POSITIVE_DURATION,
        help="For each key, merge calls until none has come for this long.",
        details="The last arguments win. See "
        "[debounce](flow-control.md#reindex-after-a-burst-of-edits).",
    ),
    Option(
        "debounce_max",
        "job",
        POSITIVE_DURATION,
        help="Stop merging calls once the first is this old.",
        default_text="ten times debounce",
    ),
    Option(
        "secret",
        "job",
        ValueType(_secret, str | list[str | int], "NAME", repeatable=True),
        help="Arguments that are masked wherever Fusee shows or sends them.",
        details="Names such as `password` and `token` are masked without it. See "
        "[secret arguments](services.md#secret-arguments).",
        web_enqueue=True,
    ),
    # Call options belong to one job, and never to a task.
    Option(
        "delay",
        "call",
        DURATION,
        help="Start no sooner than this long from now.",
        web_enqueue=True,
    ),
    Option(
        "at",
        "call",
        ValueType(_time, str, "TIME"),
        help="Start no sooner than this time, as 2027-03-01T09:30+01:00.",
        web_enqueue=True,
    ),
    Option(
        "expires",
        "call",
        ValueType(_duration_or_time, str | float, "WHEN"),
        help="Cancel the job if it is still waiting at this time, or this long from now.",
        details="A job that is running then may finish.",
        web_enqueue=True,
    ),
    Option(
        "meta",
        "call",
        ValueType(_meta, dict[str, Any], "JSON"),
        help="A small JSON object that travels with the job, and on to the jobs that it enqueues.",
        details="See [meta](services.md#meta).",
        web_enqueue=True,
    ),
    # Command options say how a program is started.
    Option(
        "command",
        "command",
        ValueType(_command, str | list[str]),
        help="Shell text, or a list of a program and its arguments.",
        has_flag=False,
    ),
    Option(
        "cwd",
        "command",
        TEXT,
        help="The working folder.",
        default_text="where it was added or declared",
        placeholder="FOLDER",
    ),
    Option(
        "env",
        "command",
        ValueType(_env, dict[str, str | None], "NAME[=VALUE]", repeatable=True),
        help="Variables to add. On the command line, NAME alone copies your own value.",
        details="Nothing in them is expanded. `add` stores the values in the database, "
        "together with your `PATH`.",
    ),
    Option(
        "env_file",
        "command",
        ENV_FILES,
        help="A file of NAME=value lines, which the node reads at each start.",
        details="Only its path is stored. See [secrets](secrets.md).",
    ),
    Option(
        "inherit_env",
        "command",
        BOOLEAN,
        help="Whether it also gets the node's variables.",
        default=True,
    ),
    Option(
        "shell",
        "command",
        ValueType(_shell, str, "PROGRAM"),
        help="The program that runs shell text.",
        default_text="/bin/sh, or cmd.exe on Windows",
    ),
    Option(
        "user",
        "command",
        NAME,
        help="Run as this user, for which the node must be root.",
        details="The node then passes on none of its variables. On a node that cannot switch, the "
        "job fails.",
        default_text="the node's",
    ),
    Option(
        "stdin",
        "command",
        TEXT,
        help="Text for standard input.",
        default_text="the job's arguments as JSON",
    ),
    Option(
        "resident",
        "command",
        BOOLEAN,
        help="Keep the process between jobs, and give it each job as a line of JSON.",
        details="See [resident commands](resident-commands.md).",
        default=False,
    ),
    Option(
        "loop",
        "command",
        ValueType(_copies, int, "N", flag_type=int),
        help="Instead of a time rule, keep this many copies going. Each starts again at once, or "
        "after idle if it replied that it was.",
        details="See [loops](command-loops.md#loops).",
        web_edit=True,
    ),
    Option(
        "poll",
        "command",
        ValueType(_command, str | list[str], "TEXT"),
        help="A command that prints one JSON object a line, each of which becomes a job's "
        "arguments. It runs again after every, which is 1s by default.",
        details="See [polls](command-loops.md#polls).",
    ),
    Option(
        "poll_key",
        "command",
        ValueType(_field_names, str | list[str], "FIELD", repeatable=True),
        help="The field, or fields, by which a poll tells its rows apart.",
        default_text="the whole row",
    ),
    Option(
        "halt_exit",
        "command",
        whole_number(1, 255),
        help="This exit code halts the schedule until `fusee on`.",
        placeholder="CODE",
    ),
    Option(
        "key",
        "command",
        ValueType(_names, str | list[str], "ARGUMENT", repeatable=True),
        help="The arguments whose values make a job's key.",
        details="`limit`, `rate`, `ordered`, `fair` and `debounce` then hold for each key. See "
        "[keys](flow-control.md#keys).",
    ),
    # Rule options say when a schedule is due. `timing.rule.Rule` checks them together.
    Option(
        "cron",
        "rule",
        _RULE_TEXT,
        help="Five fields as in a crontab, six with seconds first, or a macro such as @daily.",
        details="See [cron text](time-rules.md#cron-text).",
        placeholder="EXPR",
        web_edit=True,
    ),
    Option(
        "every",
        "rule",
        DURATION._replace(parse=unchecked),
        help="A fixed interval instead of cron text, as 10s, 5m, 1h30m or 1d.",
        details="See [intervals](time-rules.md#intervals).",
        web_edit=True,
    ),
    Option(
        "start",
        "rule",
        _RULE_TEXT,
        help="Nothing is due before this time, as '2027-03-01 09:30'. An interval counts from it.",
        placeholder="TIME",
        web_edit=True,
    ),
    Option(
        "timezone",
        "rule",
        _RULE_TEXT,
        help="The zone in which the rest of the rule is read, as Europe/Berlin.",
        details="See [zones](time-rules.md#zones).",
        default_text="the system's",
        placeholder="ZONE",
        web_edit=True,
    ),
    Option(
        "between",
        "rule",
        _WINDOWS,
        help="Only inside one of these windows, as '8:00-12:00, 14:00-17:00'.",
        details="See [days and windows](time-rules.md#days-and-windows).",
        web_edit=True,
    ),
    Option(
        "unless_between",
        "rule",
        _WINDOWS,
        help="Never inside these windows, as 23:00-1:00.",
        web_edit=True,
    ),
    Option(
        "days",
        "rule",
        ValueType(unchecked, str | int | list[str | int], "DAYS"),
        help="Only on these weekdays, as mon-fri or sat,sun.",
        web_edit=True,
    ),
    # Schedule options say what happens at a due time, and after a run.
    Option(
        "reboot",
        "schedule",
        BOOLEAN,
        help="Instead of a time rule, run once after each boot of a node's machine or container.",
        details="Any one node runs the job.",
        default=False,
    ),
    Option(
        "enabled",
        "schedule",
        BOOLEAN,
        help="Whether the schedule starts out ON.",
        details="On the command line, `fusee add --off` stores it OFF.",
        default=True,
        has_flag=False,
    ),
    Option(
        "each_host",
        "schedule",
        BOOLEAN,
        help="Run it on each matching host, and not on any one of them.",
        details="See [on each host](hosts.md#on-each-host).",
        default=False,
    ),
    Option("description", "schedule", TEXT, help="Shown in listings.", web_edit=True),
    Option(
        "overlap",
        "schedule",
        one_of("skip", "wait", "replace", "allow"),
        help="What happens when a time comes and the last run is unfinished.",
        details="See [overlap](schedules.md#overlap).",
        default="skip",
        web_edit=True,
    ),
    Option(
        "group",
        "schedule",
        NAME,
        help="Schedules of one group never run at the same time.",
        details="A group is a [resource](flow-control.md#groups-of-schedules) of that name.",
        web_edit=True,
    ),
    Option(
        "missed",
        "schedule",
        one_of("once", "skip", "all"),
        help="How the times that passed during downtime are made up.",
        details="See [missed times](schedules.md#missed-times).",
        default="once",
        web_edit=True,
    ),
    Option(
        "max_late",
        "schedule",
        POSITIVE_DURATION,
        help="Start no run later than this after its time.",
        web_edit=True,
    ),
    Option(
        "stop_at",
        "schedule",
        ValueType(_time_of_day, str, "TIME"),
        help="End a run that is still going at this time of day, as 19:00. That is no failure.",
        details="See [stopping at a set time](schedules.md#stopping-at-a-set-time).",
        web_edit=True,
    ),
    Option(
        "on_error",
        "schedule",
        one_of("backoff", "halt", "continue"),
        help="What happens after a failed run.",
        details="See [failures](schedules.md#failures).",
        default="backoff",
        web_edit=True,
    ),
    Option(
        "spread",
        "schedule",
        DURATION,
        help="Delay every run by one fixed offset within this duration, derived from the name.",
        web_edit=True,
    ),
    Option(
        "overdue",
        "schedule",
        POSITIVE_DURATION,
        help="Alert when no run has succeeded for this long.",
        web_edit=True,
    ),
    Option(
        "notify",
        "schedule",
        ALERT_TARGETS,
        help="Where alerts go.",
        details="See [monitoring](monitoring.md).",
        default_text="the app's",
    ),
    Option(
        "alert_after",
        "schedule",
        whole_number(1, 1_000_000),
        help="How many runs in a row must fail before an alert.",
        default=1,
        web_edit=True,
    ),
    Option(
        "ping",
        "schedule",
        ValueType(targets.parse_ping, str, "URL"),
        help="The URL of a monitor, which is told of each run.",
    ),
    Option(
        "mailto",
        "schedule",
        TEXT,
        help="Mail a run's output here, as cron does.",
        placeholder="ADDRESS",
    ),
    Option(
        "mail_on",
        "schedule",
        one_of("output", "failure"),
        help="Whether every run that has output is mailed, or only a failed one.",
        default="output",
    ),
    # Loop options belong to a schedule that runs again as soon as it has ended.
    Option(
        "workers",
        "loop",
        whole_number(1, 256),
        help="How many copies of the loop run at once, over all nodes.",
        default=1,
        web_edit=True,
    ),
    Option(
        "idle",
        "loop",
        DURATION,
        help="How long the loop rests when it had nothing to do.",
        default=1.0,
        web_edit=True,
    ),
)

OPTIONS = {option.name: option for option in _TABLE}


def in_scope(*scopes: Scope) -> dict[str, Option]:
    return {option.name: option for option in _TABLE if option.scope in scopes}


JOB = in_scope("job")
CALL = in_scope("call")
COMMAND = in_scope("command")
RULE = tuple(in_scope("rule"))
SCHEDULE = in_scope("rule", "schedule")
LOOP = in_scope("loop")


def default(name: str) -> Any:
    return OPTIONS[name].default


def get(options: Mapping[str, Any], name: str) -> Any:
    """The value of one of the parsed options, or its default if it is not set."""
    value = options.get(name)
    return OPTIONS[name].default if value is None else value


def is_duration(name: str) -> bool:
    """False also for a name that is no option, as stored data may hold."""
    return name in OPTIONS and OPTIONS[name].type.is_duration


def parse(values: Mapping[str, Any], allowed: Collection[str]) -> Options:
    """Checked options. None stays None: it takes away what a lower layer has set."""
    parsed: Options = {}
    for name, value in values.items():
        if name not in allowed:
            raise not_an_option(name, allowed)
        if name == "retry" and value in (None, False):
            value = 0
        parsed[name] = None if value is None else OPTIONS[name].type.parse(value, name)
    if parsed.get("delay") is not None and parsed.get("at") is not None:
        raise UsageError("Both delay and at were given; a job has one time, so give one of them.")
    return parsed


def not_an_option(name: str, allowed: Collection[str]) -> UsageError:
    choices = sorted(allowed)
    # An option that exists in another scope was not mistyped, so no spelling is suggested for it.
    hint = "" if name in OPTIONS else suggest(str(name), choices)
    if not hint:
        hint = f" The options are {', '.join(choices)}."
    return UsageError(f"{shown(name)} is not an option here.{hint}")


def listed(value: object) -> list[Any]:
    """For an option that takes one thing, several, or None."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def merged(*layers: Mapping[str, Any]) -> Options:
    """Later layers win, and None removes."""
    found = {name: value for layer in layers for name, value in layer.items()}
    return {name: value for name, value in found.items() if value is not None}


def only(options: Mapping[str, Any], names: Collection[str]) -> Options:
    return {name: value for name, value in options.items() if name in names}
