"""The leaps by which the store's clock runs through a year."""

import itertools
from datetime import datetime
from zoneinfo import ZoneInfo

from chaos import clock, ledger, records
from chaos.everyday.catalogue import ZONE
from fusee.model.states import RUNNING

MINUTE, HOUR, DAY = 60, 3600, 86400


def local(time):
    return datetime.fromtimestamp(time, ZoneInfo(ZONE))


def stops(rng, start, count):
    """About `count` times in the coming year, with several close around each clock change."""
    hours = range(int(start) // HOUR * HOUR + HOUR, int(start) + 366 * DAY, HOUR)
    offset = {hour: local(hour).utcoffset() for hour in hours}
    changes = [b for a, b in itertools.pairwise(hours) if offset[a] != offset[b]]
    found = [change + minutes * MINUTE - 1 for change in changes for minutes in (-30, 0, 30)]
    found.append(hours[-1])
    while len(found) < count:  # Each is a second before something is due, or a little after.
        stop = rng.choice(hours) - 1
        found += [stop, stop + rng.choice([MINUTE, 20 * MINUTE, 5 * HOUR])]
    return sorted(found)


def leap(stage, seconds):
    """Between turns, so as to know which jobs were claimed by the old time."""
    with records.transaction(stage.url) as connection:
        cursor = connection.cursor()
        cursor.execute("UPDATE fusee_owner SET turn = turn")
        ledger.write("leap", seconds, clock.now())
        clock.step(seconds)
        cursor.execute(f"SELECT id FROM fusee_job WHERE state = {RUNNING}")
        ledger.write("claimed", *(row[0] for row in cursor.fetchall()))
        ledger.write("newest", stage.newest_job())
        stage.update_archive()  # before the new time lets any of it be pruned
