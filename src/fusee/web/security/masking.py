"""Keeps secrets out of what the web shows."""

import re
from collections.abc import Mapping
from typing import Any

from fusee.model.declarations import targets
from fusee.model.text.variables import HIDDEN, without_values

# Both leave the quotes and escapes of JSON text whole. Digits and a slash are a port and a path.
# PHP writes each slash of a URL as `\/`.
_IN_URL = re.compile(
    r'(:(?:\\{0,2}/){2}[^\s:/@"\\]{0,200}):(?![0-9]{1,5}[\\/?#])(?:[^\s"\\]|\\\S){1,300}@'
)
_IN_QUERY = re.compile(r'([?&;][a-z_]{0,20}(?:password|passwd|pass|pwd)=)[^\s&"\\]+', re.I)


def without_passwords(text: str) -> str:
    if "://" not in text and ":\\" not in text:
        return text
    return _IN_QUERY.sub(rf"\1{HIDDEN}", _IN_URL.sub(rf"\1:{HIDDEN}@", text))


def options(given: Mapping[str, Any]) -> dict[str, Any]:
    shown = targets.without_secrets(given)
    if "command" in shown:
        shown["command"] = without_values(shown["command"])
    if "env" in shown:
        shown["env"] = dict.fromkeys(shown["env"], HIDDEN)
    if "stdin" in shown:
        shown["stdin"] = HIDDEN
    return shown
