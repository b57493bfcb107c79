"""What a schedule's options mean."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.commands import repeating
from fusee.model.declarations.tasks import JobRules, ScheduleSpec, TaskSpec, command_spec
from fusee.model.jobs import gates
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.nodes.hosts import placement_of
from fusee.model.options import Options
from fusee.model.schedules import each_host
from fusee.timing.moments import SECOND
from fusee.timing.starts import has_windows

if TYPE_CHECKING:
    from fusee.timing.rule import Rule

ON, OFF, STOP = "on", "off", "stop"  # These are the positions of a schedule's switch.

JOB_OPTIONS = ("queue", "hosts", "priority", "limit", "uses", *JobRules._fields)
NO_RETRY = opts.JOB["retry"](0, "retry")
OPTIONS = (*opts.SCHEDULE, *JOB_OPTIONS)
TIMED = ("cron", "every", "reboot")
COMMAND_OPTIONS = opts.JOB | opts.COMMAND | opts.SCHEDULE | opts.only(opts.LOOP, ["idle"])
NOT_FOR_LOOPS = (*TIMED, "overlap", "missed", "max_late", "spread", "group")
REPEATED = ("loop", "poll")  # With one of these a command needs no time.
ZONED = ("cron", "every", *REPEATED)  # With one of these a schedule takes its app's zone.


class Plan(NamedTuple):
    """A stored schedule's declaration, under the operator's edits."""

    rule: "Rule | None"  # It is None for a schedule that runs only at boot.
    options: Options
    job_options: str | None  # Each of its jobs carries these edits.
    lane: Lane

    @property
    def loops(self) -> bool:
        return is_loop(self.options)

    @property
    def is_template(self) -> bool:
        return each_host.is_template(self.options)

    @property
    def priority(self) -> int:
        return int(opts.get(self.options, "priority"))

    @property
    def binds_starts(self) -> bool:
        """Whether a run that is due may still have to wait, or be given up."""
        return not self.loops and ("max_late" in self.options or has_windows(self.rule))

    def latest_start(self, due: int) -> int | None:
        max_late = self.options.get("max_late")
        return due + int(max_late * SECOND) if max_late else None

    def stop_time(self, start: int) -> int | None:
        """When a run that began at `start` must end."""
        if "stop_at" not in self.options:
            return None
        daily = daily_at(self.options["stop_at"], self.options["timezone"])
        # A run that is due just as its window closes is too late if that is the stop time too.
        is_last_instant = self.rule and self.rule.allows(start) and not self.rule.allows(start + 1)
        return daily.next_micros(start - 1 if is_last_instant else start)

    def rule_for(self, name: str) -> "Rule | None":
        spread = self.options.get("spread")
        return self.rule.spread(name, spread) if self.rule and spread else self.rule

    def next_after(self, name: str, moment: int) -> int | None:
        rule = None if self.is_template else self.rule_for(name)
        due = rule.next_micros(moment) if rule else None
        if rule and due and self.loops and due - moment <= SECOND and rule.allows(moment):
            return moment  # A loop waits for no whole second, only for its window and its start.
        return due


@lru_cache(maxsize=1000)
def daily_at(time_of_day: str, zone: str | None) -> "Rule":
    """For an option's stored time of day, which may have seconds."""
    from fusee.timing.rule import Rule

    hour, minute, second = f"{time_of_day}:00".split(":")[:3]
    return Rule.from_data({"cron": f"{second} {minute} {hour} * * *", "timezone": zone})


def is_loop(options: Mapping[str, Any]) -> bool:
    """For a schedule's options, or those of a job that it made. Only a loop has `idle`."""
    return "idle" in options


def is_given(value: object) -> bool:
    return value is not None and value is not False


def check_rule(options: Mapping[str, Any]) -> Options:
    """The options with their time rule checked, and written in its one stored form."""
    from fusee.timing.rule import Rule

    given = [name for name in TIMED if is_given(options.get(name))]
    if len(given) != 1:
        found = f"Both {' and '.join(given[:2])} were given" if given else "No time was given"
        raise UsageError(f"{found}; a schedule takes one of every='10s' and cron='0 * * * *'.")
    if given == ["reboot"]:
        if stray := [name for name in opts.RULE if name in options and name != "timezone"]:
            raise UsageError(f"A schedule that runs at boot has no {stray[0]}; leave it out.")
        return {name: value for name, value in options.items() if name != "timezone"}
    rest = {name: value for name, value in options.items() if name not in opts.RULE}
    data = Rule.from_data(opts.only(options, opts.RULE)).to_data()
    if "timezone" not in options:
        # The store fixes the system's zone when it first sees the schedule.
        data.pop("timezone", None)
    return rest | data


def check_loop(options: Mapping[str, Any]) -> None:
    if stray := [name for name in NOT_FOR_LOOPS if name in options]:
        raise UsageError(f"A loop has no {stray[0]}: it runs again at once, or after idle=.")


def schedule_specs(task: TaskSpec, options: Options) -> tuple[TaskSpec, ScheduleSpec]:
    """A schedule and its task, from the task alone and the schedule's parsed options."""
    own = check_rule(opts.merged(opts.only(options, (*opts.SCHEDULE, *opts.LOOP))))
    job = opts.merged({"retry": NO_RETRY}, task.options, opts.only(options, opts.JOB))
    # All that an operator can edit is in the schedule, so that a change to it ends the edits.
    own |= {name: job[name] for name in JOB_OPTIONS if job.get(name, NO_RETRY) != NO_RETRY}
    if each_host.is_template(own):
        each_host.check_name(task.name)
        job["each_host"] = True  # A node knows a stored command by its task alone.
    scheduled = task._replace(options=job, gate=gates.of_schedule(task.name, own))
    return scheduled, ScheduleSpec(task.name, own)


def has_time(values: Mapping[str, Any]) -> bool:
    return any(is_given(values.get(name)) for name in TIMED)


def refuse_schedule_options(name: str, values: Mapping[str, Any]) -> None:
    """For something that has no time."""
    needs_time = opts.SCHEDULE.keys() - {*TIMED, "description", "enabled"}
    if stray := [option for option in opts.merged(values) if option in needs_time]:
        raise UsageError(f"{name!r} has {stray[0]} but no time; add every or cron.")


def command_specs(name: str, values: Mapping[str, Any]) -> tuple[TaskSpec, ScheduleSpec | None]:
    """A command from all its options, with a schedule if they give a time."""
    values, loop, items = repeating.take_apart(name, values)
    if loop:
        return _loop_specs(name, values, loop, items)
    if not has_time(values):
        parsed = opts.merged(opts.parse(values, opts.JOB | opts.COMMAND | opts.SCHEDULE))
        refuse_schedule_options(name, values)
        task = command_spec(name, opts.only(values, opts.JOB | opts.COMMAND))
        task.options.update(opts.only(parsed, ["description"]))
        return task, None
    options = opts.parse(values, (*OPTIONS, *opts.COMMAND))
    task = command_spec(name, opts.only(options, opts.COMMAND))
    return schedule_specs(task, options)


def _loop_specs(
    name: str, values: Options, loop: Options, items: Options
) -> tuple[TaskSpec, ScheduleSpec]:
    check_loop(values)
    options = opts.parse(values, (*OPTIONS, *opts.COMMAND))
    task = command_spec(name, opts.only(options, opts.COMMAND))
    if "poll" in options:
        task.options[repeating.ITEMS] = items
    # The rule's times are every second at which the window is open.
    task, schedule = schedule_specs(task, options | loop | {"every": 1})
    repeating.item_spec(task)  # so that a fault in its options is found here
    return task, schedule


def with_command_edits(options: Mapping[str, Any], edits: Mapping[str, Any]) -> Options:
    """For a stored command, which an edit may also turn into a loop or a poll, or back."""
    edits = {"loop" if name == "workers" else name: value for name, value in edits.items()}
    if "poll" in opts.merged(options, edits):
        edits = {"every" if name == "idle" else name: value for name, value in edits.items()}
        outdated: tuple[str, ...] = ("cron", "reboot", "loop", "idle")
        if "poll" not in options and options.get("retry") == NO_RETRY:
            outdated += ("retry",)  # That is a schedule's default, and not one for a poll's jobs.
    elif is_given(edits.get("loop")):
        outdated = (*TIMED, "poll_key")
    elif "loop" in edits or has_time(edits):
        outdated = (*TIMED, "loop", "idle", "poll_key")
    else:
        outdated = ("poll_key",)
    return {**options, **dict.fromkeys(outdated), **edits}


def with_edits(options: Mapping[str, Any], edits: Mapping[str, Any]) -> Options:
    """A new time rule replaces the old one, of whichever kind that was."""
    return {**options, **(dict.fromkeys(TIMED) if has_time(edits) else {}), **edits}


def switch_of(declared: Mapping[str, Any], wish: str | None) -> str:
    """An operator's wish decides for as long as there is one, whatever is deployed."""
    if wish is not None:
        return wish
    return ON if opts.get(declared, "enabled") else OFF


def surviving_edits(
    edits: Mapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any]
) -> Options:
    """The edits that outlast a new declaration: those of the options that it leaves alone."""
    changed = {name for name in (*before, *after) if before.get(name) != after.get(name)}
    if changed.intersection(TIMED):
        changed.update(TIMED)
    if is_loop(before) != is_loop(after):  # A loop takes other options than a schedule.
        return {}
    kept = {name: value for name, value in edits.items() if name not in changed}
    try:
        check_rule(opts.merged(after, kept))
    except UsageError:  # The new times may never fall in an edited window, for example.
        return {name: value for name, value in kept.items() if name not in (*opts.RULE, *TIMED)}
    return kept


@lru_cache(maxsize=20_000)
def plan_of(declared: str, edits: str | None, zone: str) -> Plan:
    import msgspec

    from fusee.timing.rule import Rule

    edited = msgspec.json.decode(edits or "{}")
    options = opts.merged({"timezone": zone}, opts.merged(msgspec.json.decode(declared), edited))
    rule = None if options.get("reboot") else Rule.from_data(opts.only(options, opts.RULE))
    job = opts.only(edited, JobRules._fields)
    if is_loop(options):  # A loop's job keeps to its pause and its window by itself.
        job |= opts.only(options, (*opts.RULE, *opts.LOOP))
    lane = Lane(LaneKind.SCHEDULES, opts.get(options, "queue"), hosts=placement_of(options))
    return Plan(rule, options, msgspec.json.encode(job).decode() if job else None, lane)
