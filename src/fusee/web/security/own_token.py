"""The admin token of a server that was given none.

It is kept, since sign-ins and receipts are signed with it and must outlast a restart.
"""

import os
import secrets
import sys
from pathlib import Path

from fusee.model.calls import keys
from fusee.store.database import Database
from fusee.system.files import access, filelock
from fusee.web.security.access import ADMIN, VARIABLES

_BYTES = 24


def read_or_make(database: Database) -> str:
    """It is in this user's state folder, since others may read what lies beside a SQLite file."""
    place = database.shown if database.dialect.is_server else os.path.realpath(database.address)
    try:
        path = Path(access.state_folder("web-tokens"), keys.digest([place, database.app]))
        access.create_private(str(path))
        with path.open("r+b") as file:
            filelock.wait_lock(file.fileno())  # Two servers that start together must agree.
            token = file.read().decode(errors="replace").strip()
            if not token:
                token = secrets.token_urlsafe(_BYTES)
                file.write(token.encode())
    except OSError as error:
        print(
            f"The dashboard's token cannot be kept, so it holds only until a restart: {error}. Set "
            f"{VARIABLES[ADMIN]}, or set FUSEE_STATE_DIR to a folder that this user can write.",
            file=sys.stderr,
        )
        return secrets.token_urlsafe(_BYTES)
    return token
