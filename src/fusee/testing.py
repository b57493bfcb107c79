"""For users' tests: the `fusee_sandbox` fixture, and `Sandbox` for other test runners.

pytest loads this module in every project that has Fusee installed, so it imports the rest late.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusee.api.app import App
    from fusee.api.sandbox import Sandbox as Sandbox


def __getattr__(name: str) -> object:
    if name != "Sandbox":
        raise AttributeError(f"module 'fusee.testing' has no attribute {name!r}")
    from fusee.api.sandbox import Sandbox

    return Sandbox


if TYPE_CHECKING or "pytest" in sys.modules:
    import pytest

    @pytest.fixture
    def fusee_sandbox() -> Iterator[Callable[[App], Sandbox]]:
        """Call it with an app, which uses a temporary SQLite file until the test ends."""
        from fusee.api.sandbox import Sandbox

        with contextlib.ExitStack() as stack:
            yield lambda app: stack.enter_context(Sandbox(app))
