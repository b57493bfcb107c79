"""Look at a server database from outside, through its plain driver."""

from urllib.parse import urlsplit


def connect(url):
    """An autocommit connection to a PostgreSQL or MySQL URL."""
    if url.startswith("postgres"):
        import psycopg

        return psycopg.connect(url, autocommit=True, prepare_threshold=None, connect_timeout=10)
    import pymysql

    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port,
        user=parts.username,
        password=parts.password,
        database=parts.path[1:] or None,
        autocommit=True,
        ssl_disabled=True,  # or each connection first loads every authority, in 17 ms
    )


def query(url, sql, parameters=None):
    """Run one statement on a connection of its own, and return its rows."""
    with connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []
