"""Decides which jobs a filter means, for listings, pages and bulk changes alike."""

from fusee.errors import UsageError
from fusee.model.text import causes
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import whole_args
from fusee.store.queries import job_queries
from fusee.store.queries.job_queries import Filter, JobRow, columns_of
from fusee.store.queries.shown_jobs import as_text, shown
from fusee.store.queries.text_search import TextSearch, laid_out

_READ_AT_ONCE = 100  # Each may have a megabyte of arguments.


class Matcher:
    """Take the rows that meet its `conditions`. If it `needs_reading`, have it `confirm` them."""

    def __init__(self, db: Session, app: str, wanted: Filter) -> None:
        self._db, self._app = db, app
        self._cause: str | None = None
        if wanted.like is not None:
            example = job_queries.get(db, app, wanted.like, whole=False)
            if not example.error or wanted.task not in (None, example.task):
                raise UsageError(
                    f"No job has failed like job {example.id}, which has no error or is of "
                    "another task. `fusee failures` gives a job for each cause."
                )
            wanted = wanted._replace(task=as_text(example.task))
            self._cause = causes.cause_of(as_text(example.error))
        if wanted.search and wanted.search.isspace():
            raise UsageError("The search is only blanks, and would match every job; give a text.")
        self.wanted = wanted
        self._search = TextSearch(wanted.search) if wanted.search else None
        self._commands = set(self._search.commands(db, app)) if self._search else set()

    @property
    def needs_reading(self) -> bool:
        return self._search is not None or self._cause is not None

    def conditions(self, table: str) -> tuple[str, list[object]]:
        """SQL that begins with AND, and its values."""
        sql, values = job_queries.conditions(self._db, table, self._app, self.wanted)
        if self._cause is not None:
            sql += " AND error IS NOT NULL"
        if self._search:
            columns = ["task", whole_args(table), "error"]
            if table == "fusee_history":
                columns.append("result")
            narrowing, words = self._search.narrowing(self._db, columns)
            values += words
            if self._commands:
                narrowing = f"({narrowing}) OR task IN ?"
                values.append(sorted(self._commands))
            sql += f" AND ({narrowing})"
        return sql, values

    def confirm(self, table: str, candidates: list[int], count: int) -> list[int]:
        """The first `count` of them that match."""
        columns = columns_of(table, None) if self._search else columns_of(table, 1, causes.LONGEST)
        found: list[int] = []
        for start in range(0, len(candidates), _READ_AT_ONCE):
            ids = candidates[start : start + _READ_AT_ONCE]
            rows = map(JobRow._make, job_queries.by_id(self._db, table, ids, columns))
            found += [row.id for row in rows if self._matches(row)]
            if len(found) >= count:
                break
        return found[:count]

    def _matches(self, row: JobRow) -> bool:
        if self._cause is not None and causes.cause_of(as_text(row.error or "")) != self._cause:
            return False
        if self._search is None or row.task in self._commands:
            return True
        seen = shown(row)
        texts = as_text(seen.task), seen.error, laid_out(seen.args), laid_out(seen.result)
        return self._search.is_in(*texts)
