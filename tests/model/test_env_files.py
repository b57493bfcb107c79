"""Reading env files, `${NAME}`, and hiding secrets in a stream."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusee.errors import UsageError
from fusee.model.environment import env_files, references, secrets
from fusee.model.text import addresses

CLEAN = """\
# a comment
PLAIN=two words # and another

export QUOTED="line\\nbreak é"
KEY="first
second"
JOINED=${PLAIN}/${OUTER}/${ABSENT:-fallback}
LITERAL='pa$${word}#'
EMPTY=
"""
VALUES = {
    "PLAIN": "two words",
    "QUOTED": "line\nbreak é",
    "KEY": "first\nsecond",
    "JOINED": "two words/outer/fallback",
    "LITERAL": "pa$${word}#",
    "EMPTY": "",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (file := tmp_path / ".env").write_bytes(text.encode() if isinstance(text, str) else text)
        return env_files.read([str(file)], {"OUTER": "outer", "PLAIN": "overridden"})

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.partition("\n")[2].rstrip(),
        CLEAN.replace("=", "\t= ").replace("\nE", " \n\tE"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == VALUES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A=1\n\n\nTOKEN: s3cret", "line 4: write NAME=value"),
        ("A=1\ns3cret\n", "line 2: write NAME=value"),
        ('A=1\nB="s3cret\nC=3', "line 2: write NAME=value"),
        ("A=1\ns3cret+/x==", "line 2: write NAME=value"),
        ("A=\u201cs3cret\u201d", "line 1: the value begins with a curly quote"),
        ("A=s3cret${B}", "line 1, needs the variable B.*single quotes"),
        ("A=${s3cret", "line 1, has a '..' that begins no variable"),
        ("A=s3cret".encode("utf-16"), "not UTF-8"),
        ("A=s3cret".encode("utf-16-le"), "not UTF-8"),
        ("A=s3cret\n" * 10_000, "file is larger than the limit of 64 KiB"),
        ("A=s3cret\n" + "A=${A}${A}\n" * 60, "fill in is larger than the limit"),
        ("A=" + "s3cret" * 5000 + "\nB=" + "${A}" * 8000, "line 2: the text that variables"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named_by_its_line_and_never_quoted(read, text, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        read(text)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="no ordinary file"):
        env_files.read([str(tmp_path / "pipe")])


def test_a_value_is_encoded_only_in_a_url_s_login():
    variables = {"P": "a@b/c#", "REST": "db:5432/shop"}
    url = references.expand("postgresql://u:${P}@${REST}", variables, "It")
    assert url == "postgresql://u:a%40b%2Fc%23@db:5432/shop"


@pytest.mark.parametrize("address", ["${DB}", "$DB", "%DB%", "${DB", "data/${DB}.db"])
def test_no_database_is_named_after_a_variable(address):
    with pytest.raises(UsageError, match="variable"):
        addresses.resolve(address, ".", {})


def test_what_counts_as_a_secret():
    variables = {
        "DB_PASSWORD": 'p"ss/1',
        "DATABASE_URL": "mysql://shop:in%20url@db/shop",
        "SSH_KEY": "-\n0123456789abcdefgh\n-",
        "REDIS_PASSWORD": "null",
        "PIN_TOKEN": "123",
        "HOOK": "https://hooks/abc",
        "APP_NAME": "shop",
    }
    text = r'p"ss/1 p\"ss\/1 p%22ss%2F1 in url 0123456789abcdefgh https://hooks/abc null 123 shop'
    hidden = secrets.hide(text, secrets.among(variables, also=["HOOK"]))
    assert hidden == "*** *** *** *** *** *** null 123 shop"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.text("abé", min_size=2, max_size=4), min_size=1, max_size=3),
    st.lists(st.sampled_from([b"a", b"b", b"ab", b"ba", b"\xc3", b"\xa9", b" "]), max_size=25),
)
def test_how_a_stream_is_cut_changes_nothing(values, pieces):
    whole, cut = secrets.StreamMask(values), secrets.StreamMask(values)
    expected = whole.feed(b"".join(pieces) + b"!")
    assert b"".join(map(cut.feed, pieces)) + cut.finish() + b"!" == expected
    assert not any(value.encode() in expected for value in values)
