"""Read a crontab file into jobs, as cron would run them. Nothing here runs or stores anything."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fusee.config.crontab.lines import Entry, comment_text, parse_entry
from fusee.config.crontab.names import group_name, job_name
from fusee.config.crontab.variables import Variables, home_of, parse_assignment
from fusee.config.files import why_too_large
from fusee.config.problems import Problem
from fusee.errors import UsageError
from fusee.system.processes.accounts import own_name

MAX_BYTES = 2 * 1024 * 1024
MAX_LINES = 50_000
MAX_LINE = 100_000
MAX_JOBS = 10_000
MAX_PROBLEMS = 1000
MAX_DESCRIPTION = 200


@dataclass(frozen=True)
class CronJob:
    line: int
    name: str
    cron: str | None  # None for @reboot
    command: str  # shell text
    stdin: str | None
    user: str | None  # None in a user's own crontab
    env: dict[str, str]  # the whole environment: cron passes on nothing else
    cwd: str | None  # None if the user has no account here
    shell: str
    timezone: str | None
    spread: float | None  # seconds
    mailto: str | None  # None mails the owner, and "" nobody
    mail_only_on_failure: bool
    description: str | None
    group: str  # equal for lines with the same command and user

    @property
    def reboot(self) -> bool:
        return self.cron is None


@dataclass(frozen=True)
class Crontab:
    """What a file says. If it has `problems`, `jobs` is incomplete and must not be used."""

    jobs: list[CronJob] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def parse_crontab(
    data: bytes,
    *,
    system: bool,
    source: str,
    owner: str | None = None,
    names: Counter[str] | None = None,
) -> Crontab:
    """Read the crontab of `owner`, by default our own, or with `system` one with a user column.

    `source` names the file in problems. Callers need read no more than MAX_BYTES + 1 of it.
    Files that run together share `names`, which numbers their identical lines.
    """
    if cause := _unreadable(data):
        return Crontab(problems=[Problem(source, 0, cause)])
    reader = _Reader(owner or own_name(), Counter() if names is None else names, system=system)
    problems = []
    for number, line in enumerate(data.decode("utf-8-sig", "replace").split("\n"), 1):
        try:
            reader.read(number, line.strip(" \t\r"))
        except UsageError as error:
            problems.append(Problem(source, number, str(error)))
        if len(reader.jobs) > MAX_JOBS:
            return Crontab(problems=[Problem(source, number, f"The limit is {MAX_JOBS:,} jobs.")])
        if len(problems) == MAX_PROBLEMS:
            problems.append(Problem(source, 0, f"Stopped after {MAX_PROBLEMS:,} bad lines."))
            break
    return Crontab(reader.jobs, reader.notes(), problems)


def _unreadable(data: bytes) -> str | None:
    if cause := why_too_large(data, MAX_BYTES, MAX_LINES):
        return cause
    if b"\0" in data:
        return "The file has NUL bytes, so it is binary or UTF-16. Save it as UTF-8 text."
    return None


class _Reader:
    """Goes down the file, keeping the variables and the comment that apply to the next job."""

    def __init__(self, owner: str | None, names: Counter[str], *, system: bool) -> None:
        self.jobs: list[CronJob] = []
        self._system = system
        self._owner = owner
        self._variables = Variables()
        self._comment = ""
        self._names = names
        self._lines_by_note: dict[str, list[int]] = defaultdict(list)

    def read(self, number: int, line: str) -> None:
        above = self._comment
        self._comment = ""
        if len(line) > MAX_LINE:
            raise UsageError(f"The line is longer than the limit of {MAX_LINE:,} characters.")
        if "\r" in line:
            raise UsageError("A carriage return is inside the line. End lines with LF or CRLF.")
        if line.startswith("#"):
            if text := comment_text(line):
                self._comment = f"{above} {text}".lstrip()[:MAX_DESCRIPTION]
        elif "\ufffd" in line:
            raise UsageError("The line is not valid UTF-8. Save the file as UTF-8.")
        elif assignment := parse_assignment(line):
            self._note(number, self._variables.assign(*assignment))
        elif line:
            self._add(number, parse_entry(line, system=self._system), above)

    def notes(self) -> list[str]:
        groups = defaultdict(list)
        for job in self.jobs:
            groups[job.group].append(job.line)
        joined = "the command is the same, so one does not start while another runs."
        noted = [(lines, note) for note, lines in self._lines_by_note.items()]
        noted += [(lines, joined) for lines in groups.values() if len(lines) > 1]
        return [f"{_places(lines)}: {note}" for lines, note in sorted(noted)]

    def _add(self, number: int, entry: Entry, comment: str) -> None:
        user = entry.user or self._owner
        name = job_name(entry.cron, user, entry.command, entry.stdin)
        self._names[name] += 1
        env = self._variables.environment(user)
        self._note(number, entry.notes)
        if entry.user and not home_of(entry.user):
            self._note(number, [f"this machine has no user {entry.user!r} to run the job as."])
        self.jobs.append(
            CronJob(
                line=number,
                name=name if self._names[name] == 1 else f"{name}-{self._names[name]}",
                cron=entry.cron,
                command=entry.command,
                stdin=entry.stdin,
                user=entry.user,
                env=env,
                cwd=env.get("HOME") or None,
                shell=env["SHELL"],
                timezone=self._variables.timezone,
                spread=self._variables.spread,
                mailto=env.get("MAILTO"),
                mail_only_on_failure=entry.mail_only_on_failure,
                description=comment or None,
                group=group_name(user, entry.command),
            )
        )

    def _note(self, number: int, notes: list[str]) -> None:
        for note in notes:
            self._lines_by_note[note].append(number)


def _places(lines: list[int]) -> str:
    listed = ", ".join(map(str, lines[:10]))
    more = f" and {len(lines) - 10:,} more" if len(lines) > 10 else ""
    noun = "Lines" if len(lines) > 1 else "Line"
    return f"{noun} {listed}{more}"
