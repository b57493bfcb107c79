"""Crontabs and env files: each is read or refused by line, however an editor has saved it."""

import codecs
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.fuzzing import as_bytes, assert_clear, fuzzed, mangled

from fusee.config.crontab import specs
from fusee.errors import UsageError
from fusee.model.environment import env_files, secrets
from fusee.timing.rule import Rule

CRONTAB_LINES = [
    "SHELL=/bin/bash",
    'GREETING = "grüß dich"',
    "MAILTO=ops@example.com",
    "CRON_TZ=Europe/Berlin",
    "RANDOM_DELAY=5",
    "HOME=/",
    "# Nightly backup",
    "30 2 * * mon-fri /srv/backup.sh --full",
    "@daily cd /srv/shop && php artisan schedule:run",
    "@reboot root -n /srv/warm-cache",
    "~ 3~9/2 * * * ann mail -s café ops%first\\%%second",
]
CRONTAB = st.lists(mangled(CRONTAB_LINES, "09*/,-~%\\\"'=@#& "), max_size=4).map("\n".join)
ENV_LINES = [
    "A=plain # note",
    "export B='${A} as it stands'",
    'C="two\nlines, ${A:-none} and \\"quotes\\""',
    "URL=postgresql://ann:${B:-x}@db/shop",
    "# comment",
    "API_KEY = ${HOME}/grüß",
]
ENV_FILE = st.lists(mangled(ENV_LINES, [*"\"'\\#= ${}:-A", "${A}"]), max_size=4).map("\n".join)
SAVED_OTHERWISE = st.sampled_from(
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.removesuffix(b"\n"),
        lambda data: data + b" \t\n\n",
    ]
)


def clean(text):
    return as_bytes(text.replace("\r", "").replace("\ufeff", "") + "\n")


def crontab(data, system=False):
    found = specs.parse(data, "tab", system=system)
    return found.commands, found.notes, found.problems


@fuzzed(2)
@given(CRONTAB, st.booleans())
def test_a_crontab_gives_jobs_that_can_run_or_names_its_bad_lines(text, system):
    commands, notes, problems = crontab(as_bytes(text), system)
    for message in [*notes, *problems]:
        assert_clear(str(message))
    for command in commands:
        options = command.options
        assert re.fullmatch("[a-z0-9-]+", command.task.name) and options["command"]
        assert options.get("reboot") or Rule.from_data({"cron": options["cron"]})


@fuzzed()
@given(CRONTAB, SAVED_OTHERWISE)
def test_how_a_crontab_is_saved_changes_nothing(text, saved):
    assert crontab(saved(clean(text))) == crontab(clean(text))


@fuzzed()
@given(
    st.sampled_from(["30 2 L jan-jun mon-fri", "@daily", "@reboot", "~ 1~5 * * sat~sun"]),
    st.sampled_from([" ", "\t", " \t  "]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_blanks_and_letter_case_do_not_change_a_crontab_s_schedule(schedule, blank, case):
    typed = blank.join(["", *case(schedule).split(), "ann backup", "\n"])
    assert crontab(typed.encode(), True) == crontab(f"{schedule} ann backup".encode(), True)


@fuzzed()
@given(st.text(st.sampled_from("ab %\\'\"#=é"), max_size=12))
def test_a_command_with_its_percent_signs_and_backslashes_escaped_reads_back_the_same(text):
    command = f"echo {text}."
    escaped = re.sub(r"[\\%]", r"\\\g<0>", command)
    [found], _, _ = crontab(f"@daily {escaped}".encode())
    assert (found.options["command"], found.options["stdin"]) == (command, "")


@pytest.fixture
def env_file(tmp_path):
    """Gives the variables of a file with these bytes, or the message that refuses it."""

    def read(data):
        (tmp_path / ".env").write_bytes(data)
        try:
            return env_files.read([str(tmp_path / ".env")], {"HOME": "/home/ann"})
        except UsageError as error:
            assert_clear(str(error))
            return str(error)

    return read


@fuzzed(2)
@given(text=ENV_FILE)
def test_an_env_file_gives_variables_that_a_process_can_have_or_names_its_bad_line(env_file, text):
    found = env_file(as_bytes(text))
    if isinstance(found, str):
        assert re.search(r"line \d+", found)
    else:
        assert all("=" not in name and "\0" not in name + value for name, value in found.items())
        secrets.among(found)


@fuzzed()
@given(text=ENV_FILE, saved=SAVED_OTHERWISE)
@example(text="A=1\n\udce9", saved=lambda data: codecs.BOM_UTF8 + data)
def test_how_an_env_file_is_saved_changes_nothing(env_file, text, saved):
    assert env_file(saved(clean(text))) == env_file(clean(text))


@fuzzed()
@given(
    values=st.lists(st.text(st.sampled_from("ab '\"\\#=$\n\t"), max_size=6), max_size=3),
    quote=st.sampled_from("'\""),
)
def test_quoted_values_read_back_the_same(env_file, values, quote):
    def quoted(value):
        return quote + value.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote

    variables = {f"V{number}": value for number, value in enumerate(values)}
    text = "".join(f"{name}={quoted(value)}\n" for name, value in variables.items())
    assert env_file(text.encode()) == variables
