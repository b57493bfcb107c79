"""Holds what ran to the options that every release had, once all jobs have finished."""

import bisect
import fnmatch
import itertools
import json
import math
from collections import Counter, defaultdict
from datetime import timedelta

from chaos import checker
from chaos.checker import LOST, MISPLACED, NO_REASON, NOT_RERUN, Breach
from chaos.everyday import calendar, catalogue
from chaos.everyday.book import TURN
from chaos.ledger import ON_PURPOSE, Holding
from fusee.model import limits
from fusee.model.jobs.gates import parsed_rate
from fusee.model.states import CANCELLED, DONE, FAILED, EndReason

RATE, WINDOW, ORDER, ONCE = "Rates hold", "Windows hold", "Order holds", "Once, if nothing dies"
FAIR, MISSED = "Keys take turns", "`missed` holds"
SLACK = 4  # seconds that a job may take, on a busy machine, to note that it has started


def check(book, archive, entries):
    """`archive` has each job's last ending, and `entries` the catalogue."""
    for number, start in enumerate(book.starts):
        if job := archive.get(start.copy.job):  # A command does not know its host's copy's name.
            book.starts[number] = start._replace(task=job.task)
    starts = [(start, entry_of(start.task, entries)) for start in book.starts]
    _note_holdings(book, starts)
    book.calls = {key: values for key, values in book.calls.items() if key[0] not in book.forgetful}
    return [
        *_lost(book, archive),
        *checker.overlaps(book),
        *checker.misplaced(book),
        *checker.steps(book),
        *_hosts(starts),
        *_rates(book, starts),
        *_windows(book, starts),
        *_order(book, starts),
        *_waits(book),
        *_repeats(book, archive, entries),
        *_endings(book, archive, entries),
        *_children(book, archive, entries),
        *_handlers(book, archive, entries),
        *_stop_times(book, starts, archive, entries),
        *_turns(book),
        *_made_up(book, archive, entries),
        *_every_day(book, archive, entries),
    ]


def entry_of(task, entries):
    return entries[task.partition("@")[0].removesuffix(".item")]


def is_a_fetch(job):
    return job.task.startswith("poll") and not job.task.endswith(".item")


def matches(hosts, node):
    names = [node, *catalogue.LABELS[node]]
    return not hosts or bool(fnmatch.filter(names, hosts))


def _scope(start, entry):
    """The jobs that count together. Nothing is promised across a deploy that changes the key."""
    if entry.ever("key") and "key" not in entry.steady:
        return start.copy.name
    return f"{start.task}:{start.key if 'key' in entry.steady else ''}"


def _note_holdings(book, starts):
    in_flows = {book.accepted.get(ticket) for pair in book.after for ticket in pair}
    for start, entry in starts:
        steady, rooms = entry.steady, {}
        if start.copy.name in book.followers:
            continue
        if "limit" in steady:
            rooms[f"limit:{_scope(start, entry)}"] = steady["limit"]
        if "ordered" in steady:
            rooms[f"ordered:{_scope(start, entry)}"] = 1
        if "unique" in steady and start.ticket == "same" and start.copy.job not in in_flows:
            rooms[f"unique:{start.task}:{start.key}"] = 1
        may_overlap = "allow" in entry.ever("overlap")  # also with the others of its group
        if entry.role == "schedule" and not may_overlap:
            rooms[f"schedule:{start.task}"] = 1
        if "group" in steady and not (may_overlap or entry.ever("each_host")):
            rooms[f"group:{steady['group']}"] = 1
        for name in steady.get("uses", ()):
            if limit := catalogue.RESOURCES[name].get("limit"):
                rooms[f"resource:{name}"] = limit
        for key, room in rooms.items():
            book.holdings[key].append(Holding(start.copy, start.copy.lines[0], room))


def _lost(book, archive):
    """A call's job, or the one that it was merged into, has its arguments or later ones."""
    parents = {job.parent for job in archive.values() if job.id in book.ran_at_a_leap}
    for ticket, number in book.accepted.items():
        job, call = archive.get(number), book.enqueues[ticket]
        while job and job.replaced_by:
            number = job.replaced_by
            job = archive.get(number)
        if job is None and (number in book.ran_at_a_leap or number in parents):
            continue  # Its end may have the old time, and so it is pruned at once.
        if job is None or job.task != call.task:
            yield Breach(LOST, f"{ticket} became job {number}, which is not in the store")
        elif job.state == DONE and ticket in book.in_order and call.shown == ticket:
            shown = job.args.partition('"t-')[2].partition('"')[0]
            if (
                shown
                and int(shown) < int(ticket.removeprefix("t-"))
                and f"t-{shown}" in book.in_order
            ):
                yield Breach(LOST, f"{ticket} was merged into job {job.id}, with older arguments")
    for start in book.starts:
        if start.ticket in book.refused:
            yield Breach(LOST, f"{start.ticket} was rolled back, and ran as {start.copy.name}")
        if start.copy.job not in archive and start.copy.job not in book.ran_at_a_leap:
            yield Breach(LOST, f"{start.copy.name} ran, and is not in the store")


def _hosts(starts):
    for start, entry in starts:
        node, own_host = start.copy.node, start.task.partition("@")[2]
        if not (matches(entry.steady.get("hosts"), node) and matches(own_host, node)):
            text = f"{start.copy.name} of {start.task} began on {node}"
            yield Breach(MISPLACED, text, start.copy.lines[0])


def _rates(book, starts):
    counted = defaultdict(list)
    for start, entry in starts:
        if start.copy.name in book.followers:
            continue
        if rate := entry.steady.get("rate"):
            counted[_scope(start, entry), rate].append(start)
        for name in entry.steady.get("uses", ()):
            if (rate := catalogue.RESOURCES[name].get("rate")) and entry.role != "loop":
                counted[name, rate].append(start)
    for (scope, rate), found in counted.items():
        count, period = parsed_rate(rate)
        for first in range(len(found) - count):
            run = found[first : first + count + 1]
            if max(s.time for s in run) - min(s.earliest for s in run) < period - SLACK:
                text = f"{scope} passed {rate} with {[start.copy.name for start in run]}"
                yield Breach(RATE, text, run[-1].copy.lines[0])
                break


def is_inside(span, time):
    first, last = (tuple(map(int, end.split(":"))) for end in span.split("-"))
    clock = calendar.local(time).timetuple()[3:5]
    return first <= clock <= last if first < last else not last < clock < first


def _windows(book, starts):
    seen = set()
    for start, entry in starts:
        attempt = start.copy.job, start.copy.attempt
        if book.is_by_hand(start.task, start.copy.job) or (entry.calls and attempt in seen):
            continue  # A durable run resumes after its children at any time.
        seen.add(attempt)
        if (entry.role, entry.body) == ("loop", "plain"):
            continue  # It goes by its machine's clock, which does not leap.
        times = [time - late for time in (start.earliest, start.time) for late in (0, SLACK)]
        if start.since_leap < TURN:
            times.append(start.before_leap)
        for option, wanted in ("between", True), ("unless_between", False):
            span = entry.steady.get(option)
            # The last minute of a span is left open.
            if span and all(is_inside(span, t + m) != wanted for t in times for m in (0, 60)):
                when = calendar.local(start.time)
                text = f"{start.copy.name} of {start.task} began at {when}, with {option} {span}"
                yield Breach(WINDOW, text, start.copy.lines[0])


def _order(book, starts):
    ordered = {job for ticket, job in book.accepted.items() if ticket in book.in_order}
    # A call that was merged into an earlier job has that job's place, if it has any.
    ordered -= {job for ticket, job in book.accepted.items() if ticket not in book.in_order}
    ordered -= {start.copy.job for start in book.starts if start.ticket not in book.enqueues}
    latest = {}
    for start, entry in starts:
        job, scope = start.copy.job, _scope(start, entry)
        if "ordered" in entry.steady and job in ordered and not book.is_by_hand(start.task, job):
            if job < latest.get(scope, 0):
                text = f"{start.copy.name} started after job {latest[scope]} at {scope}"
                yield Breach(ORDER, text, start.copy.lines[0])
            else:
                latest[scope] = job


def _waits(book):
    """No job starts before its delay is over, or before the steps that it waits for are done."""
    first, done = {}, {}
    for start in book.starts:
        first.setdefault(start.copy.job, start)
        if start.copy.ended:
            done.setdefault(start.copy.job, start.copy.lines[-1])
    for ticket, time in book.not_before.items():
        start = first.get(book.accepted.get(ticket))
        if start and start.time < time and not book.is_by_hand(start.task, start.copy.job):
            yield Breach(WINDOW, f"{start.copy.name} began before its time", start.copy.lines[0])
    for ticket, earlier in book.after:
        start, needed = first.get(book.accepted.get(ticket)), book.accepted.get(earlier)
        if start is None or "pipeline" in book.enqueues[earlier].task:
            continue  # A pipeline writes nothing itself.
        if done.get(needed, math.inf) > start.copy.lines[0]:
            text = f"{start.copy.name} began before job {needed}, which it needs, was done"
            yield Breach(ORDER, text, start.copy.lines[0])


def _repeats(book, archive, entries):
    """No job runs again once it has succeeded, and no time of a cron line runs twice."""
    succeeded = set()
    for start in book.starts:
        job = start.copy.job
        is_exempt = "loop" in start.task or book.is_by_hand(start.task, job)
        if job in succeeded and not is_exempt:
            yield Breach(ONCE, f"job {job} ran again as {start.copy.name}", start.copy.lines[0])
        if start.copy.ended:
            succeeded.add(job)
    runs = Counter()
    for job in archive.values():
        cron = entry_of(job.task, entries).steady.get("cron")
        if cron and not book.is_by_hand(job.task, job.id):
            time = job.created / 1e6
            runs[job.task, calendar.local(time).date() if cron == "30 2 * * *" else time] += 1
    for (task, time), count in runs.items():
        if count > 1:
            yield Breach(ONCE, f"{task} had {count} runs for {time}")


def _endings(book, archive, entries):
    ended = {copy.job for copy in book.copies.values() if copy.ended}
    for job in archive.values():
        entry = entry_of(job.task, entries)
        is_silent = entry.body == "pipeline" or entry.role == "loop" or is_a_fetch(job)
        if job.state == DONE:
            if job.id not in ended and not is_silent:
                yield Breach(NOT_RERUN, f"job {job.id} is done, but never ran to its end")
        elif not job.error and not job.replaced_by:
            yield Breach(NO_REASON, f"job {job.id} ended with no error")
        elif job.state == FAILED and not _may_fail(job, entry):
            yield Breach(NOT_RERUN, f"job {job.id} {job.task} was given up: {job.error}")


def _may_fail(job, entry):
    has_hung = "hangs" in job.args
    has_snoozed = "snoozed" in job.error and entry.ever("at_most_once")
    return ON_PURPOSE in job.error or entry.body == "pipeline" or has_hung or has_snoozed


def _children(book, archive, entries):
    """A job that is done had one child for each of its steps."""
    children = defaultdict(list)
    for job in archive.values():
        children[job.parent].append(job)
    for job in archive.values():
        entry = entry_of(job.task, entries)
        if job.state != DONE or not entry.calls or book.is_by_hand(job.task, job.id):
            continue
        steps = sorted(children[job.id])
        wanted = entry.calls if entry.body == "pipeline" else entry.calls[:2]
        names = [step.task for step in steps]
        if entry.body == "pipeline" and job.attempt > 1:  # Each attempt runs its `always`.
            names = list(dict.fromkeys(names))
        if sorted(names) != sorted(wanted):
            yield Breach(ONCE, f"job {job.id} had the children {[step.id for step in steps]}")


def _handlers(book, archive, entries):
    """`on_failure` runs once for a failure, or for a cancel that has left a stored step."""
    handlers = defaultdict(set)
    for job in archive.values():
        if entry_of(job.task, entries).role == "handler":
            handlers[json.loads(job.args)[0]].add(job.id)
    for start in book.starts:  # Its row may have been pruned at once.
        if start.ticket.startswith("undo-"):
            handlers[int(start.ticket.removeprefix("undo-"))].add(start.copy.job)
    for job in archive.values():
        entry = entry_of(job.task, entries)
        if not entry.handler or job.id in book.ran_at_a_leap:
            continue
        is_cancelled, count = job.state == CANCELLED, len(handlers[job.id])
        has_step = any(book.calls.get((job.id, "first"), ()))
        is_owed = job.state == FAILED or (is_cancelled and has_step)
        is_allowed = is_owed or (is_cancelled and entry.calls)  # The ledger may lag behind a step.
        if is_owed and not count:
            yield Breach(LOST, f"job {job.id} {job.task} was given up, and no handler followed")
        elif count > bool(is_allowed) and not book.is_by_hand(job.task, job.id):
            yield Breach(ONCE, f"job {job.id} had the handlers {sorted(handlers[job.id])}")


def _next_stop(stop_at, after):
    """The earliest and the latest time that it can mean, which differ at a clock change."""
    hour, minute = map(int, stop_at.split(":"))
    today = calendar.local(after).replace(hour=hour, minute=minute, second=0, microsecond=0)
    readings = [
        sorted((today + timedelta(days)).replace(fold=fold).timestamp() for fold in (0, 1))
        for days in (0, 1)
    ]
    earliest = next(first for first, last in readings if last >= after)
    return earliest, next(last for first, last in readings if first > after)


def _stop_times(book, starts, archive, entries):
    """No run starts after the `stop_at` that follows its time, and none is stopped before it."""
    for start, entry in starts:
        job, stop_at = archive.get(start.copy.job), entry.steady.get("stop_at")
        if job and stop_at and entry.role == "schedule" and not book.is_by_hand(job.task, job.id):
            began = start.before_leap if start.since_leap < TURN else start.earliest
            if min(began, start.earliest) > _next_stop(stop_at, job.created / 1e6)[1] + SLACK:
                when = calendar.local(start.time)
                text = f"{start.copy.name} of {job.task} began at {when}, past stop_at {stop_at}"
                yield Breach(WINDOW, text, start.copy.lines[0])
    for job in archive.values():
        entry = entry_of(job.task, entries)
        if job.end_reason == EndReason.STOPPED and entry.role == "schedule":
            stops = [_next_stop(time, job.created / 1e6)[0] for time in entry.ever("stop_at")]
            is_early = job.finished / 1e6 < min(stops, default=math.inf) - SLACK
            if is_early and job.id not in book.ran_at_a_leap:
                yield Breach(WINDOW, f"job {job.id} {job.task} was stopped before its stop_at")


def _turns(book):
    """The one job behind a crowd starts before half of the crowd has."""
    first = {}
    for start in book.starts:
        first.setdefault(start.ticket, start)
    for *many, one in book.crowds:
        if (start := first.get(one)) and not book.is_by_hand(start.task, start.copy.job):
            line = start.copy.lines[0]
            ahead = [
                other for other in many if other in first and first[other].copy.lines[0] < line
            ]
            if len(ahead) > len(many) / 2:
                yield Breach(FAIR, f"{one} waited for {len(ahead)} jobs of one other key", line)


def _made_up(book, archive, entries):
    """Of the times that a leap has passed, `once` runs at most one, and `skip` none."""
    newest, made_up = [leap.newest_job for leap in book.leaps], defaultdict(list)
    for job in archive.values():
        entry, leaps_before = entry_of(job.task, entries), bisect.bisect_left(newest, job.id)
        is_run = entry.role in ("schedule", "almanac") and not book.is_by_hand(job.task, job.id)
        if not (is_run and leaps_before) or "all" in entry.ever("missed"):
            continue
        leap = book.leaps[leaps_before - 1]
        # A turn that was under way goes by the old time, and the last minute counts as on time.
        if leap.start + TURN < job.created / 1e6 < leap.end - calendar.MINUTE - SLACK:
            skips = entry.steady.get("missed") == "skip" and not entry.ever("max_late")
            allowed = 0 if skips else 1
            made_up[job.task, leap, allowed].append(job.id)
    for (task, leap, allowed), runs in made_up.items():
        if len(runs) > allowed:
            yield Breach(MISSED, f"{task} made up {runs} at {calendar.local(leap.end)}")


def _every_day(book, archive, entries):
    """A daily schedule that nobody touches does make up, and with `all` leaves out no day."""
    for entry in entries.values():
        missed = entry.steady.get("missed")
        if entry.role != "almanac" or missed == "skip":
            continue
        runs = [job for job in archive.values() if job.task == entry.name]
        days = sorted(calendar.local(job.created / 1e6).date() for job in runs)
        # The last leaps may come after it was switched off.
        if not days and any(leap.end - leap.start > 2 * calendar.DAY for leap in book.leaps[:2]):
            yield Breach(MISSED, f"{entry.name} has made up for no day")
        pruned = {s.copy.job for s in book.starts if s.task == entry.name} - archive.keys()
        left_out = [
            day + timedelta(n)
            for place, (day, later) in enumerate(itertools.pairwise(days), 1)
            if not _fills_the_limit(days[place:], len(pruned))
            for n in range(1, (later - day).days)
        ]
        if missed == "all" and len(left_out) > len(pruned):
            yield Breach(MISSED, f"{entry.name} left out {list(map(str, left_out[:5]))}")


def _fills_the_limit(days, pruned):
    """Whether they begin with as many in a row as are ever made up, which excuses earlier ones."""
    count = limits.CATCH_UP - pruned
    return len(days) >= count and (days[max(count, 1) - 1] - days[0]).days < limits.CATCH_UP
