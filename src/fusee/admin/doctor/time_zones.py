"""Whether this machine knows the schedules' time zones, and their current rules."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from importlib import resources
from importlib.util import find_spec
from zoneinfo import ZoneInfo

from fusee.admin.doctor.findings import Finding, ok, problem, some_of, warning
from fusee.admin.doctor.subject import Subject
from fusee.errors import UsageError
from fusee.timing import zones

_CHECK = "time zones"
_UPDATE = "Update the system's tzdata package, and run: pip install --upgrade tzdata"


def check_time_zones(subject: Subject) -> Iterator[Finding]:
    try:
        yield ok(_CHECK, f"This system's is {zones.system_zone()}.")
    except UsageError as error:
        yield warning(_CHECK, str(error))
    has_tzdata = find_spec("tzdata") is not None
    if not has_tzdata:
        yield warning(_CHECK, "Only the system's zones are known. Run: pip install tzdata")
    names_by_zone = defaultdict(list)
    for name, options in subject.schedules.items():
        if zone := options.get("timezone"):
            names_by_zone[zone].append(name)
    for zone, names in sorted(names_by_zone.items()):
        used = f"{zone}, the zone of {some_of(names)},"
        try:
            in_use = zones.load_zone(zone)
        except UsageError:
            yield problem(_CHECK, f"{used} is not known on this machine. {_UPDATE}")
            continue
        if has_tzdata and (day := _first_difference(in_use)):
            yield warning(
                _CHECK,
                f"{used} has another offset on {day:%Y-%m-%d} by the system's rules, which are "
                f"used, than by Python's tzdata. One of them is out of date. {_UPDATE}",
            )
        else:
            yield ok(_CHECK, f"{used} is known.")


def _first_difference(in_use: ZoneInfo) -> datetime | None:
    """Python prefers the system's files to its tzdata package, however old they are."""
    packaged_file = resources.files("tzdata").joinpath("zoneinfo", *in_use.key.split("/"))
    if not packaged_file.is_file():
        return None
    with packaged_file.open("rb") as file:
        packaged = ZoneInfo.from_file(file)
    now = datetime.now(UTC)
    for days in range(366):
        moment = now + timedelta(days=days)
        if moment.astimezone(in_use).utcoffset() != moment.astimezone(packaged).utcoffset():
            return moment
    return None
