"""Hides the password of any URL in a text."""

import re

from fusee.model.text.variables import HIDDEN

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
