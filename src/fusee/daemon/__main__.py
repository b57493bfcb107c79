"""The process that `app.run()` detaches or restarts as. It reads what to run from stdin."""

import sys

import msgspec

from fusee.daemon.detach import StartOrder
from fusee.daemon.service import serve
from fusee.errors import FuseeError

if __name__ == "__main__":
    # It is read with no buffer, since in a restart a further message follows it.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        order = msgspec.json.decode(stdin.readline(), type=StartOrder)
    try:
        serve(order.program, **order.options)
    except FuseeError as error:
        sys.exit(str(error))
