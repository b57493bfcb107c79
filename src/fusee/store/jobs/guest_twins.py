"""Adds unique jobs in a caller's MySQL transaction, which may stay open for long.

There an insert that meets its twin locks that twin and the gap before it in the index, which stops
the twin's node and every other enqueue. A plain read locks nothing, but sees an old snapshot. So
twins are looked for from outside, on a connection of our own.
"""

from collections.abc import Callable, Mapping
from typing import Any

from fusee.model import keys
from fusee.store.db.dialects.base import Session

Outside = Callable[[Callable[[Session], Any]], Any]

_SELECT = "SELECT unique_key, id, state, failures, expires FROM fusee_job"
_BY_KEY = f"{_SELECT} INDEXED BY fusee_job_unique WHERE unique_key IN ? ORDER BY id"
_BY_ID = f"{_SELECT} NOT INDEXED WHERE id IN ?"
_DUPLICATE = 1062  # both errors undo only their statement
_NEWER_THAN_SNAPSHOT = 1412  # the table was made just now, on first use


def insert(
    db: Session,
    outside: Outside,
    shared: Mapping[str, Any],
    columns: list[str],
    rows: list[Any],
    freed: set[int],
) -> list[Any]:
    """Each row's job, as `_SELECT` gives it. After a race, ask again for the rest.

    From outside, the `freed` jobs still seem to have the keys that this transaction took from them.
    """
    wanted = {row[-1]: row for row in rows}
    found = outside(lambda own: _by_key(own, _BY_KEY, list(wanted)))
    if rows[0][-1].endswith(keys.UNSTARTED):  # these must not start before the commit
        found = _locked(db, found)
    elif stale := {key: twin for key, twin in found.items() if twin[1] in freed}:
        found = {key: found[key] for key in found.keys() - stale} | _locked(db, stale)
    try:
        found |= _added_before(db, outside, [key for key in wanted if key not in found])
    except Exception as error:
        if error.args[:1] != (_NEWER_THAN_SNAPSHOT,):
            raise
    fresh = [key for key in wanted if key not in found]
    try:
        ids = db.insert("fusee_job", columns, [wanted[k] for k in fresh], shared=shared, ids=True)
    except Exception as error:
        if error.args[:1] != (_DUPLICATE,):
            raise
        return list((found | _added_before(db, outside, fresh)).values())
    return [*found.values(), *((*new, 0, 0, None) for new in zip(fresh, ids, strict=True))]


def _added_before(db: Session, outside: Outside, wanted: list[str]) -> dict[str, Any]:
    """The twins that this transaction has added itself, and that nobody else can see."""
    seen = _by_key(db, _BY_KEY, wanted)
    ids = [twin[1] for twin in seen.values()]
    public = {row[1] for row in outside(lambda own: _rows(own, _BY_ID, ids))} if ids else ()
    return _locked(db, {key: twin for key, twin in seen.items() if twin[1] not in public})


def _locked(db: Session, twins: dict[str, Any]) -> dict[str, Any]:
    """Those that still have their key. A lock taken by id leaves the gaps in the index open."""
    now = _by_key(db, f"{_BY_ID} FOR UPDATE", [twin[1] for twin in twins.values()])
    return {key: twin for key, twin in now.items() if key in twins}


def _rows(db: Session, sql: str, values: list[Any]) -> list[Any]:
    batches = (values[start : start + 5000] for start in range(0, len(values), 5000))
    return [row for batch in batches for row in db.query(sql, batch)]


def _by_key(db: Session, sql: str, values: list[Any]) -> dict[str, Any]:
    rows = _rows(db, sql, values)
    return {row[0].decode() if isinstance(row[0], bytes) else row[0]: row for row in rows}
