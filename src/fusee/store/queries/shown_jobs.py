"""A job's row as people may see it. Every listing, page, reply and search goes through here."""

from functools import lru_cache

from fusee.model.calls.masks import Mask, mask_of
from fusee.model.calls.payload import plain_result
from fusee.model.environment import secrets
from fusee.store.catalog import decode_task
from fusee.store.queries.job_queries import JobRow


def shown_args(row: JobRow) -> str | None:
    """Its stored arguments, whole or cut, with each secret hidden."""
    return None if row.args is None else mask_of_row(row).hide(as_text(row.args))


def shown(row: JobRow) -> JobRow:
    """Also hides those secrets where the job's error or its result repeats them."""
    mask = mask_of_row(row)
    values = mask.values(as_text(row.args)) if row.args and (row.error or row.result) else []
    return row._replace(
        args=shown_args(row),
        meta=row.meta and mask.hide(as_text(row.meta)),
        error=row.error and secrets.hide(as_text(row.error), values),
        result=row.result and shown_result(row.result, mask, values),
    )


def shown_result(result: str, mask: Mask, values: list[str]) -> str:
    """For a job's or a step's. `values` are the secrets among the job's arguments."""
    return secrets.hide(plain_result(mask.hide_in_result(result)), values)


def mask_of_row(row: JobRow) -> Mask:
    return _mask(row.task_spec, row.options)


@lru_cache(maxsize=256)
def _mask(task_spec: str | None, options: str | None) -> Mask:
    return mask_of(decode_task(task_spec) if task_spec else None, options)


def as_text(stored: object) -> str:
    """SQLite keeps whatever another program has put in a column."""
    return stored.decode(errors="backslashreplace") if isinstance(stored, bytes) else str(stored)
