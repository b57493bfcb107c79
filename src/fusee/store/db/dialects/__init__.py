"""What differs between SQLite, PostgreSQL and MySQL."""

from typing import TYPE_CHECKING

from fusee.errors import UsageError
from fusee.model.addresses import MYSQL, POSTGRES, kind_of

if TYPE_CHECKING:
    from fusee.store.db.dialects.dialect import Dialect


def dialect_for(address: str, durable: bool) -> "Dialect":
    kind = kind_of(address)
    try:
        if kind == POSTGRES:
            from fusee.store.db.dialects.postgres import Postgres

            return Postgres(address, durable)
        if kind == MYSQL:
            from fusee.store.db.dialects.mysql import MySQL

            return MySQL(address, durable)
    except ImportError as error:
        driver = "'psycopg[binary]'" if kind == POSTGRES else "'PyMySQL[rsa]'"
        raise UsageError(
            f"This database needs a driver that is not installed ({error}). Install Fusee with "
            f"its extra, as in pip install 'fusee[{kind}]', or run: pip install {driver}"
        ) from None
    from fusee.store.db.dialects.sqlite import SQLite

    return SQLite(address, durable)
