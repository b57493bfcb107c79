"""Tells what an error from MySQL or MariaDB means, by the servers' lists of error numbers."""

import ssl
from typing import NamedTuple

from fusee.errors import DatabaseError
from fusee.store.db.drivers.server import Failure, ServerDriver

_CLIENT_ERRORS = range(2000, 3000)  # the driver's own, which all concern the connection
_TLS_NOT_OFFERED = 2026
_BINLOG_FORMAT_IS_STATEMENT = 1665

_ON_BOTH = {
    1: Failure.UNAVAILABLE,  # a file cannot be made: this and the next two mean a full disk
    3: Failure.UNAVAILABLE,  # a file cannot be written
    126: Failure.UNAVAILABLE,  # a temporary table's index is incomplete
    1004: Failure.UNAVAILABLE,  # CANT_CREATE_FILE
    1020: Failure.CONFLICT,  # CHECKREAD
    1021: Failure.UNAVAILABLE,  # DISK_FULL
    1026: Failure.UNAVAILABLE,  # ERROR_ON_WRITE
    1028: Failure.UNAVAILABLE,  # FILSORT_ABORT: a sort was killed or timed out
    1030: Failure.UNAVAILABLE,  # GET_ERRNO, from the storage engine
    1034: Failure.UNAVAILABLE,  # NOT_KEYFILE: a temporary table on a full disk
    1036: Failure.RECONNECT,  # OPEN_AS_READONLY
    1037: Failure.UNAVAILABLE,  # OUTOFMEMORY
    1040: Failure.RECONNECT,  # CON_COUNT_ERROR
    1041: Failure.UNAVAILABLE,  # OUT_OF_RESOURCES
    1047: Failure.RECONNECT,  # UNKNOWN_COM_ERROR: a Galera node is not ready
    1048: Failure.DATA_REFUSED,  # BAD_NULL_ERROR
    1053: Failure.CONNECTION_LOST,  # SERVER_SHUTDOWN
    1062: Failure.CONFLICT,  # DUP_ENTRY
    1114: Failure.UNAVAILABLE,  # RECORD_FILE_FULL
    1118: Failure.DATA_REFUSED,  # TOO_BIG_ROWSIZE
    1135: Failure.UNAVAILABLE,  # CANT_CREATE_THREAD
    1152: Failure.CONNECTION_LOST,  # ABORTING_CONNECTION
    1153: Failure.DATA_REFUSED,  # NET_PACKET_TOO_LARGE
    **dict.fromkeys(range(1154, 1162), Failure.CONNECTION_LOST),  # the other NET_ errors
    1180: Failure.CONNECTION_LOST,  # ERROR_DURING_COMMIT
    1181: Failure.CONNECTION_LOST,  # ERROR_DURING_ROLLBACK
    1184: Failure.CONNECTION_LOST,  # NEW_ABORTING_CONNECTION
    1194: Failure.UNAVAILABLE,  # CRASHED_ON_USAGE: a temporary table on a full disk
    1195: Failure.UNAVAILABLE,  # CRASHED_ON_REPAIR: the same
    1203: Failure.RECONNECT,  # TOO_MANY_USER_CONNECTIONS
    1205: Failure.UNAVAILABLE,  # LOCK_WAIT_TIMEOUT
    1206: Failure.UNAVAILABLE,  # LOCK_TABLE_FULL
    1207: Failure.RECONNECT,  # READ_ONLY_TRANSACTION
    1213: Failure.CONFLICT,  # LOCK_DEADLOCK, which is also how Galera reports a conflict
    1226: Failure.UNAVAILABLE,  # USER_LIMIT_REACHED
    1264: Failure.DATA_REFUSED,  # WARN_DATA_OUT_OF_RANGE
    1265: Failure.DATA_REFUSED,  # WARN_DATA_TRUNCATED
    1290: Failure.RECONNECT,  # OPTION_PREVENTS_STATEMENT: read_only is on
    1292: Failure.DATA_REFUSED,  # TRUNCATED_WRONG_VALUE
    1300: Failure.DATA_REFUSED,  # INVALID_CHARACTER_STRING
    1317: Failure.CONNECTION_LOST,  # QUERY_INTERRUPTED, perhaps after its commit
    1366: Failure.DATA_REFUSED,  # TRUNCATED_WRONG_VALUE_FOR_FIELD
    1406: Failure.DATA_REFUSED,  # DATA_TOO_LONG
    1412: Failure.CONFLICT,  # TABLE_DEF_CHANGED
    1615: Failure.CONFLICT,  # NEED_REPREPARE
    1637: Failure.UNAVAILABLE,  # TOO_MANY_CONCURRENT_TRXS
    1689: Failure.UNAVAILABLE,  # LOCK_ABORTED
    1690: Failure.DATA_REFUSED,  # DATA_OUT_OF_RANGE
    1792: Failure.RECONNECT,  # CANT_EXECUTE_IN_READ_ONLY_TRANSACTION
    1836: Failure.RECONNECT,  # READ_ONLY_MODE
    1874: Failure.RECONNECT,  # INNODB_READ_ONLY
    3015: Failure.UNAVAILABLE,  # ENGINE_OUT_OF_MEMORY
    3019: Failure.UNAVAILABLE,  # INNODB_UNDO_LOG_FULL
    3032: Failure.RECONNECT,  # SERVER_OFFLINE_MODE
    3058: Failure.CONFLICT,  # USER_LOCK_DEADLOCK
}
# Later numbers mean different things to the two servers.
_ON_MYSQL = _ON_BOTH | {
    3024: Failure.UNAVAILABLE,  # QUERY_TIMEOUT
    3100: Failure.CONNECTION_LOST,  # RUN_HOOK_ERROR: a group's member has lost its group
    3101: Failure.CONFLICT,  # TRANSACTION_ROLLBACK_DURING_COMMIT
    3140: Failure.DATA_REFUSED,  # INVALID_JSON_TEXT
    3141: Failure.DATA_REFUSED,  # INVALID_JSON_TEXT_IN_PARAM
    3156: Failure.DATA_REFUSED,  # INVALID_JSON_VALUE_FOR_CAST
    3169: Failure.CONNECTION_LOST,  # SESSION_WAS_KILLED
    3572: Failure.UNAVAILABLE,  # LOCK_NOWAIT
    3669: Failure.DATA_REFUSED,  # JT_VALUE_OUT_OF_RANGE
    3675: Failure.UNAVAILABLE,  # DISK_FULL_NOWAIT
    3781: Failure.RECONNECT,  # GR_HOLD_WAIT_TIMEOUT: a group's new primary is catching up
    3782: Failure.RECONNECT,  # GR_HOLD_KILLED
    3819: Failure.DATA_REFUSED,  # CHECK_CONSTRAINT_VIOLATED
    3854: Failure.DATA_REFUSED,  # CANNOT_CONVERT_STRING
    3985: Failure.UNAVAILABLE,  # MDL_OUT_OF_RESOURCES
    3989: Failure.UNAVAILABLE,  # SCHEMA_READ_ONLY
    4031: Failure.CONNECTION_LOST,  # CLIENT_INTERACTION_TIMEOUT
    4081: Failure.CONNECTION_LOST,  # DA_GLOBAL_CONN_LIMIT
    4082: Failure.CONNECTION_LOST,  # DA_CONN_LIMIT
}
_ON_MARIADB = _ON_BOTH | {
    1927: Failure.CONNECTION_LOST,  # CONNECTION_KILLED
    1969: Failure.UNAVAILABLE,  # STATEMENT_TIMEOUT
    1977: Failure.DATA_REFUSED,  # CANNOT_CONVERT_CHARACTER
    4025: Failure.DATA_REFUSED,  # CONSTRAINT_FAILED
    **dict.fromkeys(range(4035, 4041), Failure.DATA_REFUSED),  # malformed JSON
    4060: Failure.CONFLICT,  # ROLLBACK_ONLY
    4139: Failure.UNAVAILABLE,  # INDEX_FILE_FULL
}
_LOGIN_REFUSALS = {
    1044,  # DBACCESS_DENIED_ERROR
    1045,  # ACCESS_DENIED_ERROR
    1049,  # BAD_DB_ERROR
    1130,  # HOST_NOT_PRIVILEGED
    1251,  # NOT_SUPPORTED_AUTH_MODE
    1698,  # ACCESS_DENIED_NO_PASSWORD_ERROR
    1820,  # MUST_CHANGE_PASSWORD
    1862,  # MUST_CHANGE_PASSWORD_LOGIN
    2059,  # the driver lacks the authentication plugin
    3118,  # ACCOUNT_HAS_BEEN_LOCKED, on MySQL
    3159,  # SECURE_TRANSPORT_REQUIRED
    4151,  # ACCOUNT_HAS_BEEN_LOCKED, on MariaDB
}
# OpenSSL's reasons for a handshake that would fail again. Others come from a broken connection.
_TLS_REFUSALS = {
    "CERTIFICATE_VERIFY_FAILED",
    "SSLV3_ALERT_BAD_CERTIFICATE",
    "SSLV3_ALERT_CERTIFICATE_EXPIRED",
    "SSLV3_ALERT_HANDSHAKE_FAILURE",
    "TLSV1_ALERT_PROTOCOL_VERSION",
    "TLSV1_ALERT_UNKNOWN_CA",
    "UNSUPPORTED_PROTOCOL",
}


class ServerError(NamedTuple):
    number: int | None
    message: str

    @classmethod
    def of(cls, error: Exception) -> "ServerError":
        """PyMySQL gives no number, or 0, if the connection is closed or has lost its place."""
        match error.args:
            case (int(number), message):
                return cls(number or None, str(message))
        return cls(None, str(error))

    def classify(self, *, is_mariadb: bool) -> Failure:
        if self.number is None or self.number in _CLIENT_ERRORS:
            return Failure.CONNECTION_LOST
        return (_ON_MARIADB if is_mariadb else _ON_MYSQL).get(self.number, Failure.PERMANENT)

    def with_advice(self) -> str:
        if self.number == _BINLOG_FORMAT_IS_STATEMENT:
            advice = "Fusee needs READ COMMITTED; set the server's binlog_format to ROW or MIXED."
            return f"{self.message} {advice}"
        return self.message


def connection_failed(driver: ServerDriver, error: Exception) -> DatabaseError:
    number, message = ServerError.of(error)
    cause = error.__context__
    if isinstance(cause, ssl.SSLError) and cause.reason in _TLS_REFUSALS:
        return driver.insecure(cause)
    if number == _TLS_NOT_OFFERED:
        return driver.insecure(message)
    if number in _LOGIN_REFUSALS:
        return driver.refused(message)
    return driver.unreachable(message)
