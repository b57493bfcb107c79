"""The errors that Fusee raises. Each message gives the value, the rule and the way out."""


class FuseeError(Exception):
    """The base of every error that Fusee raises on purpose."""


class UsageError(FuseeError, ValueError):
    """A value that the caller gave breaks a rule. Nothing was stored."""


class ArgumentError(UsageError, TypeError):
    """A job's arguments do not fit its task, or would not arrive as they were sent."""


class NotFound(FuseeError, KeyError):
    """No job, schedule or task has that id or name."""

    def __str__(self) -> str:  # KeyError would quote the sentence
        return str(self.args[0])


class DatabaseError(FuseeError):
    """The database cannot be used as it is."""


class DatabaseUnavailable(DatabaseError):
    """The database is busy or out of reach. The same call may work later."""


class CommitUnknown(DatabaseUnavailable):
    """The connection broke during a commit, which may or may not have taken effect."""


class DataRefused(DatabaseError):
    """The database refused a value in one statement, and would refuse it again.

    The connection is sound, and the same statement may work with other values.
    """


class JobFailed(FuseeError):
    """The job whose result was asked for failed or was cancelled."""


class ResultTimeout(FuseeError, TimeoutError):
    """The job did not finish in the time that the caller would wait."""


class SignalTimeout(FuseeError, TimeoutError):
    """No signal came in the time that `job.wait_for` would wait."""


def suggest(word: str, choices: "list[str] | tuple[str, ...]") -> str:
    """A sentence that names the nearest choice, or nothing if none is near."""
    import difflib

    near = difflib.get_close_matches(word[:200], choices[:2000], n=1)  # More would take seconds.
    return f" Did you mean {near[0]!r}?" if near else ""
