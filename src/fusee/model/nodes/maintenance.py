"""Maintenance mode: while it is on for a host, that host's nodes fire and start nothing."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusee.model.nodes.hosts import EVERY_HOST, Host, Placement

OPEN_END = 1 << 62  # It lasts until a person ends it.


class Period(NamedTuple):
    began: int
    ends: int
    is_closed: bool = False  # It is known to be over, so no step back of the clock reopens it.


class Maintenance(NamedTuple):
    """The last period of each host that has had one, as it stands at one moment.

    A period ends when its time has come, with no write, so nothing has to be running for that.
    """

    now: int
    periods: Mapping[Host, Period]

    @property
    def current(self) -> dict[str, Period]:
        return {host.name: one for host, one in self.periods.items() if self.is_on(one)}

    @property
    def expired(self) -> list[str]:
        """The hosts whose period has run out, and has yet to be closed."""
        return [
            host.name
            for host, period in self.periods.items()
            if not (period.is_closed or self.is_on(period))
        ]

    def is_on(self, period: Period | None) -> bool:
        return period is not None and not period.is_closed and self.now < period.ends

    def period_of(self, host: str) -> Period | None:
        """Its own or that of all hosts, whichever ends last."""
        own = [one for other, one in self.periods.items() if other.name in (host, EVERY_HOST)]
        return _last_to_end(own)

    def holding(self, placement: Placement, able: Sequence[Host]) -> Period | None:
        """The last period in which some work could start nowhere.

        `able` has the hosts whose live nodes would start it. If there is none, those that it is
        placed on count, since a host is often shut down for its maintenance.
        """
        if not self.periods:
            return None
        if not able:
            return _last_to_end(
                [
                    period
                    for host, period in self.periods.items()
                    if host.name == EVERY_HOST or (placement and host.matches(placement))
                ]
            )
        periods = [period for host in able if (period := self.period_of(host.name))]
        if len(periods) < len(able):
            return None
        first_to_end = min(periods, key=_end)
        began = max(one.began for one in periods)
        return first_to_end._replace(began=min(began, first_to_end.ends))


NO_MAINTENANCE = Maintenance(0, {})


def _last_to_end(periods: Sequence[Period]) -> Period | None:
    return max(periods, key=_end, default=None)


def _end(period: Period) -> tuple[bool, int]:
    return not period.is_closed, period.ends
