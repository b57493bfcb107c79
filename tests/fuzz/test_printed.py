"""What a command prints: replies and a poll's rows, whatever they hold and however they arrive."""

import codecs
import json

from hypothesis import example, given
from hypothesis import strategies as st
from support.fuzzing import as_bytes, cut_at, fuzzed, mangled

from fusee.model import limits
from fusee.model.commands import error_lines, replies
from fusee.model.commands.poll_rows import PollRows
from fusee.model.commands.replies import BadReply
from fusee.model.commands.scanner import ReplyLine, Scanner

TOKEN = "R0123456789abcdef0123456789abcdef"
PIECES = [*'{}[]",: -09\\', "null", "1e999", "\\u0000", "\\ud800", "\\n", "\\u001b", "[" * 200]
REPLY = mangled(
    [
        '{"id": 7, "result": {"rows": [1, 2.5, "é"]}}',
        '{"error": "down", "retry_after": "5m"}',
        '{"snooze": "2035-01-01T00:00:00Z"}',
        '{"snooze": 1.5}',
        '{"abort": "gone"}',
        '{"progress": [1, 10], "note": "busy"}',
        '{"idle": true}',
        '{"enqueue": {"task": "mail", "args": {"to": 1}, "options": {"delay": "5m"}}}',
        '{"enqueue": {"task": "a", "options": {"retry": {"cap": 9}, "meta": {"a": [1]}}}}',
        '{"enqueue": {"task": "a", "options": {"at": "2035-01-01T00:00Z", "unique": "k"}}}',
    ],
    PIECES,
)
ROWS = st.lists(
    mangled(['{"id": 7, "tags": ["é", 1.5]}', '{"id": "7"}', "Warning: old", "[1]"], PIECES),
    max_size=4,
).map("\n".join)
CUTS = st.lists(st.integers(0, 3_000_000), max_size=6)


def as_written(text):
    """JSON's numbers have no bound, and Python's have."""
    return json.loads(text, parse_int=str, parse_float=str)


def understood(line):
    try:
        reply = replies.parse(line)
        return reply.outcome(), reply.further_job(), reply.progress, reply.note
    except BadReply as error:
        assert len(str(error)) < 2000 and as_bytes(str(error)).decode()
        return None


def scanned(reads):
    """The replies, each with the output that came before it; and the output after the last."""
    scanner, found = Scanner(TOKEN), [b""]
    for piece in [piece for read in reads for piece in scanner.feed(read)] + scanner.finish():
        if isinstance(piece, ReplyLine):
            found += [piece, b""]
        else:
            found[-1] += piece
    return found


def polled(reads, key=("id",)):
    output = []
    poll = PollRows(key, output.append)
    for read in reads:
        poll.feed(read)
    poll.end_line()
    return poll.rows, poll.fault, b"".join(output)


@fuzzed(3)
@given(REPLY)
def test_a_reply_is_refused_or_can_be_stored_and_read_again(text):
    if found := understood(as_bytes(text)):
        outcome, further, _, _ = found
        if outcome and outcome.error:
            assert "\0" not in outcome.error and outcome.error.encode()
        if outcome and outcome.result:
            assert as_written(outcome.result) == as_written(text)["result"]
        if further:
            assert isinstance(as_written(further.args), dict | list)
            assert isinstance(json.loads(further.options), dict)


@fuzzed()
@given(REPLY, st.sampled_from([b"\r\n", b" \t\n", b""]), st.sampled_from([b"", codecs.BOM_UTF8]))
def test_how_a_reply_s_line_begins_and_ends_changes_nothing(text, end, start):
    text = as_bytes(text.replace("\n", ""))
    _, reply, _ = scanned([start + f"{TOKEN} ".encode() + text + end])
    assert understood(reply.text) == understood(text)


@fuzzed(2)
@given(
    st.lists(st.sampled_from([TOKEN, TOKEN[:7], "R", " ", "\n", "{}", "+ echo ", "+", "x" * 20])),
    CUTS,
)
def test_how_output_is_cut_changes_no_reply_and_shows_no_token(pieces, cuts):
    data = "".join(pieces).encode()
    whole = scanned([data])
    assert scanned(cut_at(data, cuts)) == whole
    assert not any(TOKEN.encode() in output for output in whole[::2])


@fuzzed(2)
@given(ROWS, CUTS, st.sampled_from([(), ("id",), ("id", "tags")]))
@example("{" + "x" * 2 * limits.REPLY, [limits.REPLY + 5], ())
@example("x" * 2 * limits.REPLY, [limits.REPLY + 5], ())
def test_a_poll_s_rows_are_taken_or_refused_however_they_are_cut(text, cuts, key):
    data = as_bytes(text)
    rows, fault, output = polled([data], key)
    is_the_same = polled(cut_at(data, cuts), key) == (rows, fault, output)
    assert is_the_same
    assert all(isinstance(as_written(row.args), dict) for row in rows)
    assert fault is None or (len(fault) < 2000 and "\n" not in fault)


def test_rows_in_one_long_array_fail_the_poll_and_do_not_pass_for_a_warning():
    rows, fault, _ = polled([json.dumps([{"id": 7}] * 200_000).encode()])
    assert rows == [] and "one JSON object a line" in fault


def test_a_row_that_is_cut_inside_a_long_string_is_refused():
    """Each of its quotes could be taken for a string's start, which would take hours."""
    row = json.dumps({"id": [[]] * 101, "page": '"' * 400_000}).encode()
    assert "not valid JSON" in polled([row[:-2]])[1]


@fuzzed()
@given(ROWS)
def test_how_a_poll_ends_its_lines_changes_nothing(text):
    data = as_bytes(text.replace("\ufeff", ""))
    assert polled([codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")]) == polled([data + b"\n"])


ERROR_LINES = [
    *["PHP Fatal error:  Uncaught Error: no", "Next Error: yes in a.php:3", "In a.php line 3:"],
    *["Traceback (most recent call last):", "  | ValueError: no", "  ^^^", "Node.js v20.1", " "],
]


@fuzzed()
@given(st.lists(mangled(ERROR_LINES, [" ", "\x1b[0m"]), max_size=5))
def test_one_short_line_is_picked_from_any_output(lines):
    picked = error_lines.pick(as_bytes("\n".join(lines)))
    assert len(picked) <= 301 and len(picked.splitlines()) <= 1
