"""The process that `app.run(detach=True)` starts. It reads what to run from standard input."""

import sys

import msgspec

from fusee.daemon.detach import StartOrder
from fusee.daemon.service import serve
from fusee.errors import FuseeError

if __name__ == "__main__":
    order = msgspec.json.decode(sys.stdin.buffer.read(), type=StartOrder)
    try:
        serve(order.program, **order.options)
    except FuseeError as error:
        sys.exit(str(error))
