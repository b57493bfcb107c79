"""The one search for text, whoever asks for it and whatever is searched.

It finds what a page shows, which is not what is stored: secrets are hidden, JSON is laid out, and
no two databases agree on letter case. So SQL only narrows the rows down, by a few plain words, and
Python has the last word.
"""

import re
import shlex
import unicodedata
from collections.abc import Sequence

import msgspec

from fusee.model.declarations.tasks import COMMAND
from fusee.model.text.cleaning import storable
from fusee.model.text.passwords import without_passwords
from fusee.model.text.variables import without_values
from fusee.store.catalog import decode_task
from fusee.store.db.dialects.base import Session

_MOST_WORDS = 3
_PLAIN_WORD = re.compile("[A-Za-z0-9]{1,100}")
# In the other letter case these are ß and İ, which a database does not know.
_MAY_BE_ANOTHER_LETTER = re.compile("ss+|i\u0307", re.IGNORECASE)
_AROUND_PUNCTUATION = re.compile(r" (?=[\[\]{},:])|(?<=[\[\]{},:]) ")


def _comparable(text: str) -> str:
    """Without the differences of letter case, of accents' encoding, and of JSON's layout."""
    folded = unicodedata.normalize("NFC", text).casefold()
    return _AROUND_PUNCTUATION.sub("", " ".join(folded.split()))


class TextSearch:
    def __init__(self, text: str) -> None:
        text = unicodedata.normalize("NFC", storable(text, len(text)))
        self._wanted = _comparable(text)
        # These are stored as they are shown, in any JSON, and every database folds their case.
        words = set(_PLAIN_WORD.findall(_MAY_BE_ANOTHER_LETTER.sub(" ", text)))
        self._words = sorted(words, key=lambda word: (-len(word), word))[:_MOST_WORDS]

    def narrowing(self, db: Session, columns: Sequence[str]) -> tuple[str, list[object]]:
        """A condition that every matching row meets, and its values."""
        # SQLite's LIKE disregards letter case by itself.
        test = "LOWER({}) LIKE ?" if db.dialect.is_server else "{} LIKE ?"
        in_any_column = f"({' OR '.join(map(test.format, columns))})"
        sql = " AND ".join(in_any_column for _ in self._words) or "1 = 1"
        return sql, [f"%{word.lower()}%" for word in self._words for _ in columns]

    def is_in(self, *texts: str | None) -> bool:
        return any(text and self._wanted in _comparable(without_passwords(text)) for text in texts)

    def commands(self, db: Session, app: str) -> list[str]:
        """The names of the commands that have it in their text."""
        narrowing, values = self.narrowing(db, ["spec"])
        sql = f"SELECT spec FROM fusee_task WHERE app = ? AND {narrowing}"
        tasks = map(decode_task, db.column(sql, app, *values))
        return [
            task.name
            for task in tasks
            if task.kind == COMMAND and self.is_in(*_spellings(task.options["command"]))
        ]


def _spellings(command: str | list[str]) -> list[str]:
    shown = without_values(command)
    return [shown] if isinstance(shown, str) else [" ".join(shown), shlex.join(shown)]


def laid_out(stored: str | None) -> str | None:
    """Stored JSON with no escapes but those that a page shows too."""
    if not stored or "\\" not in stored:
        return stored
    try:
        return msgspec.json.encode(msgspec.json.decode(stored)).decode()
    except (msgspec.MsgspecError, RecursionError):  # Another program may have stored anything.
        return stored
