"""Lets PHP reach a test's database."""

import os
from urllib.parse import urlsplit


def environment(database):
    """With SHOP_DSN, SHOP_USER and SHOP_PASSWORD, for `new PDO`."""
    url = urlsplit(database)
    place = f"host={url.hostname};port={url.port};dbname={url.path[1:]}"
    dsn = {"postgresql": f"pgsql:{place}", "mysql": f"mysql:{place};charset=utf8mb4"}
    return os.environ | {
        "SHOP_DSN": dsn.get(url.scheme, f"sqlite:{database}"),
        "SHOP_USER": url.username or "",
        "SHOP_PASSWORD": url.password or "",
    }
