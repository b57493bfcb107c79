"""What the property tests of the parsers share. `make fuzz` runs them at length."""

import os
from itertools import pairwise

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from fusee.errors import UsageError

_EXAMPLES = int(os.environ.get("FUSEE_FUZZ_EXAMPLES", "0"))


def fuzzed(share=1.0):
    """A few fixed examples in the suite, and many fresh ones under `make fuzz`.

    A test whose examples are costly takes a smaller `share` of them.
    """
    return settings(
        max_examples=max(1, int((_EXAMPLES or 60) * share)),
        derandomize=not _EXAMPLES,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


ODD_PIECES = [
    *"\t\n\r\0\x1b\x0c\x85\xa0\u2028\ufeff\u202e",  # These cannot be seen.
    *"\u0663\u00b2\u0130\u017f\u212a\xdf",  # Some functions take these for digits or plain letters.
    *["\ud800", "\udce9", "9" * 30, "1" * 5000, ""],
]


def mangled(samples, pieces):
    """One of the samples after up to four edits, each of which puts in one of the pieces."""
    edit = st.tuples(
        st.integers(0, max(map(len, samples))),
        st.integers(0, 3),
        st.sampled_from(list(pieces)) | st.sampled_from(ODD_PIECES),
    )
    return st.builds(_edited, st.sampled_from(samples), st.lists(edit, max_size=4))


def _edited(text, edits):
    for place, removed, piece in edits:
        place %= len(text) + 1
        text = text[:place] + piece + text[place + removed :]
    return text


def as_bytes(text):
    """A lone surrogate becomes bytes that are no UTF-8."""
    return text.encode(errors="surrogatepass")


def cut_at(data, places):
    ends = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in pairwise(ends)]


def assert_clear(message):
    assert message.isprintable() and len(message) < 1000, message


def read_or_refused(parse, *values):
    """What the parser gives, or None if it raises Fusee's own clear error."""
    try:
        return parse(*values)
    except UsageError as error:
        assert_clear(str(error))
        return None
