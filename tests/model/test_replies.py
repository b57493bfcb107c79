"""Splitting a command's output into replies, and reading those, whatever it prints."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import fuzzed

from fusee.model import limits
from fusee.model.commands import replies
from fusee.model.commands.poll_rows import PollRows
from fusee.model.commands.replies import BadReply
from fusee.model.commands.scanner import MASK, ReplyLine, Scanner
from fusee.model.jobs.outcome import Claim

TOKEN = b"R0123456789abcdef0123456789abcdef"

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8)
    | st.sampled_from(["5m", "2035-01-01T00:00:00Z", "2035-13-01", "\u2028"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["task", "args", "options", "delay", "x"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)
# Text that ends with "." cannot make a token together with what follows it.
NEAR_MISSES = [TOKEN[:-1] + b". {}\n", b"R", TOKEN[:9] + b".", b"\n", b"\x00\xff", b"+ "]
PRINTED = st.one_of(
    st.sampled_from(NEAR_MISSES).map(lambda text: (text, text)),
    st.binary(max_size=20).map(lambda text: (text + b".", text + b".")),
    st.just((TOKEN + b"\n", MASK + b"\n")),
    st.just((b"\n+ echo " + TOKEN + b" {}\n", b"\n+ echo " + MASK + b" {}\n")),
    JSON.map(lambda value: json.dumps(value).encode()).map(
        lambda text: (TOKEN + b" " + text + b"\n", ReplyLine(text))
    ),
)


def joined(pieces):
    whole = []
    for piece in pieces:
        if isinstance(piece, bytes) and whole and isinstance(whole[-1], bytes):
            whole[-1] += piece
        else:
            whole.append(piece)
    return whole


def scan(*reads):
    scanner = Scanner(TOKEN.decode())
    return joined([piece for read in reads for piece in scanner.feed(read)] + scanner.finish())


@fuzzed(2)
@given(st.lists(PRINTED, max_size=8), st.lists(st.integers(0, 300), max_size=12))
def test_replies_and_output_come_apart_however_the_reads_fall(printed, cuts):
    stream, expected = b"".join(sent for sent, _ in printed), joined(got for _, got in printed)
    ends = [0, *sorted(cuts), len(stream) + 300]
    assert scan(*(stream[start:end] for start, end in pairwise(ends))) == expected
    assert scan(*(stream[at : at + 1] for at in range(len(stream)))) == expected


def test_a_reply_that_is_too_long_is_dropped_up_to_its_end():
    reads = [TOKEN + b" ", *[b"x" * (limits.REPLY // 2)] * 5, b"\nafter", TOKEN + b" {}"]
    assert scan(*reads) == [ReplyLine(None), b"after", ReplyLine(b"{}")]


@fuzzed(2)
@given(
    st.binary(max_size=30)
    | st.dictionaries(st.sampled_from(replies.Reply.__struct_fields__), JSON, max_size=2).map(
        lambda value: json.dumps(value).encode()
    )
)
def test_any_reply_is_understood_or_refused_with_its_cause(text):
    try:
        reply = replies.parse(text)
        outcome, further = reply.outcome(), reply.further_job()
    except BadReply as error:
        assert "reply" in str(error) and len(str(error).encode()) < 2000
    else:
        assert outcome or further or reply.is_heartbeat
        if outcome and outcome.result:
            assert json.loads(outcome.result) == json.loads(text)["result"]


@pytest.mark.parametrize(
    "reply",
    [
        '{"snooze": 1e300}',
        '{"snooze": -1}',
        '{"snooze": "9999-12-31T23:59:59-23:00"}',
        '{"snooze": "2035-01-01 12:00"}',
        '{"progress": [1e999, 2]}',
        '{"result": 1, "error": "both"}',
        '{"retry_after": "5m"}',
        '{"enqueue": {"task": "a", "args": 7}}',
        '{"enqueue": {"task": "a", "options": {"command": "id"}}}',
        '{"enqueue": {"task": "a", "options": {"retry": {"kind": []}}}}',
        '{"result": ' + "[" * 100_000,
    ],
    ids=lambda reply: reply[:60],
)
def test_a_reply_that_cannot_be_followed_is_refused(reply):
    with pytest.raises(BadReply):
        parsed = replies.parse(reply.encode())
        parsed.outcome(), parsed.further_job()


def test_a_result_over_the_limit_does_not_have_the_work_done_again():
    outcome = replies.parse(json.dumps({"result": "x" * limits.PAYLOAD}).encode()).outcome()
    assert (outcome.kind, outcome.result) == ("done", None) and "1,000,000" in outcome.error


@fuzzed(2)
@given(st.dictionaries(st.text(max_size=4), JSON | st.just("\x85\u2029\n"), max_size=3))
def test_a_job_is_one_line_however_its_arguments_were_written(args):
    text = json.dumps(args, indent=1, ensure_ascii=False).replace("\n ", "\r\n")
    line = replies.job_line(Claim(7, 'a "task"', text, 0, 2, 0, "default")).decode()
    assert len(line.splitlines()) == 1 and line.endswith("\n")
    assert json.loads(line) == {"id": 7, "task": 'a "task"', "attempt": 2, "args": args}


def test_a_poll_takes_its_rows_as_programs_really_print_them():
    output = []
    poll = PollRows(["id"], output.append)
    for read in (
        b'\xef\xbb\xbf{"id": 7}\r\n\nWarning: old\n{"id"',
        b': "7", "a": 1}\n{"id": null}\n{"id": 8}',
    ):
        poll.feed(read)
    poll.end_line()
    assert [(row.key, json.loads(row.args)) for row in poll.rows] == [
        ("7", {"id": 7}),
        ("7", {"id": "7", "a": 1}),
        ("8", {"id": 8}),
    ]
    assert output == [b"Warning: old\n"] and "has no 'id'" in poll.fault


def test_a_poll_leaves_rows_past_the_limit_to_a_later_one():
    output = []
    poll = PollRows([], output.append)
    poll.feed(b'{"id": 1}\n' * (limits.FURTHER_JOBS + 5))
    assert (len(poll.rows), poll.fault, len(output)) == (limits.FURTHER_JOBS, None, 1)
