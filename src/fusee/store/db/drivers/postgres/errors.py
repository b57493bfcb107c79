"""Tells what an error from PostgreSQL means, by the appendix "Error Codes" of its manual."""

import re

from fusee.errors import DatabaseError, UsageError
from fusee.store.db.drivers.server import Failure, ServerDriver

_BY_CODE = {
    "23505": Failure.CONFLICT,  # unique_violation
    "2200H": Failure.PERMANENT,  # sequence_generator_limit_exceeded
    "25006": Failure.RECONNECT,  # read_only_sql_transaction: the server has become a replica
    "26000": Failure.RECONNECT,  # invalid_sql_statement_name: a proxy has changed servers
    "40003": Failure.CONNECTION_LOST,  # statement_completion_unknown
    "54000": Failure.DATA_REFUSED,  # program_limit_exceeded: too large for a row or an index
    "55006": Failure.UNAVAILABLE,  # object_in_use
    "55P03": Failure.UNAVAILABLE,  # lock_not_available
    "57014": Failure.UNAVAILABLE,  # query_canceled, by statement_timeout or by a person
    "72000": Failure.CONFLICT,  # snapshot_too_old
}
# The first two characters of a code are its class.
_BY_CLASS = {
    "08": Failure.CONNECTION_LOST,  # connection exception, which is also what PgBouncer reports
    "22": Failure.DATA_REFUSED,  # data exception
    "23": Failure.DATA_REFUSED,  # integrity constraint violation
    "40": Failure.CONFLICT,  # transaction rollback
    "53": Failure.UNAVAILABLE,  # insufficient resources
    "57": Failure.CONNECTION_LOST,  # operator intervention
    "58": Failure.RECONNECT,  # system error
}

# libpq gives no code for a connection that fails, so here its words are all that there is. A
# message in another language counts as a server out of reach, and is tried again.
_QUOTED_NAME = re.compile("\"[^\"]*\"|(?<= )'[^']*'")  # of a host, a user or a database
_BAD_OPTION_WORDS = (
    ' value: "',
    "invalid integer value",
    "invalid port number",
    "invalid SSL protocol version",
    "weak sslmode",
)
_TLS_WORDS = ("certificate", "private key", "does not support SSL")
_REFUSAL_WORDS = (
    "does not exist",
    "authentication failed",
    "pg_hba.conf",
    "no password supplied",
    "not permitted to log in",
    "permission denied for database",
    "unsupported startup parameter",
)


def classify(code: str, severity: str) -> Failure:
    if not code or severity in ("FATAL", "PANIC"):  # libpq's own errors have no code
        return Failure.CONNECTION_LOST
    return _BY_CODE.get(code) or _BY_CLASS.get(code[:2], Failure.PERMANENT)


def connection_failed(driver: ServerDriver, error: Exception) -> DatabaseError | UsageError:
    message = str(error)
    wording = _QUOTED_NAME.sub('""', message)
    if any(words in wording for words in _BAD_OPTION_WORDS):
        return driver.invalid_url(f"libpq says: {message.splitlines()[0]}.")
    if any(words in wording for words in _TLS_WORDS):
        return driver.insecure(message)
    if any(words in wording for words in _REFUSAL_WORDS):
        return driver.refused(message)
    return driver.unreachable(message)
