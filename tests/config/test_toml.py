import sys
import tomllib

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from fusee.config.toml import toml_file
from fusee.config.toml.key_lines import key_lines
from fusee.errors import UsageError

CLEAN = '''\
database = "data/jobs.db"
timezone = "Europe/Berlin"

[commands.stats]
command = """
php stats.php
[not.a.table]
"""
cron = "0 * * * *"
on_error = "halt"

[commands."back.up"]
command = ["tar", "c", "é"]
cwd = "../elsewhere"
every = "1 day"
start = 2035-01-01T03:00:00
between = [01:00:00, 05:00:00]
timezone = "Asia/Tokyo"
'''


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (file := tmp_path / "fusee.toml").write_bytes(
            text.encode() if isinstance(text, str) else text
        )
        return toml_file.load(str(file))

    return write_and_load


def test_paths_count_from_the_file_and_times_from_the_zone(load, tmp_path):
    program = load(CLEAN)
    tasks, schedules, *_ = program.declarations
    assert program.database == str(tmp_path / "data/jobs.db")
    assert [task.options["cwd"] for task in tasks] == [
        str(tmp_path),
        str(tmp_path.parent / "elsewhere"),
    ]
    assert schedules[0].options["timezone"] == "Europe/Berlin"
    assert schedules[1].options["start"] == "2034-12-31T18:00:00+00:00"
    assert schedules[1].options["between"] == [["01:00", "05:00"]]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace(" = ", "\t=\t"),
        CLEAN.replace("[commands", "[Commands").replace('on_error = "halt"', 'On-Error = "HALT"'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


JOB = '[commands.a]\ncommand = "x"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "every = 10s", "line 3: .*Text needs quotes"),
        (JOB + "every = \u201c10s\u201d", "line 3: .*curly quotes"),
        (JOB + 'cwd = "C:\\Users"', "line 3: .*single quotes"),
        (JOB.replace("\n", "\r"), "line 1: .*carriage return"),
        (f"```toml\n{JOB}```", "line 1: .*Remove the ```"),
        (JOB + JOB, "line 3: .*twice"),
        (JOB + 'evry = "1h"', "line 3: .*Did you mean 'every'"),
        (JOB + 'every = "1h"\nEVERY = "2h"', "line 4: 'EVERY' repeats 'every'"),
        (JOB + 'every = "1h"\ncron = "* * * * *"', "line 1: Both cron and every"),
        (JOB + 'overlap = "wait"', "line 1: .*no time"),
        (JOB + 'database = "x.db"', "line 3: .*above the first table"),
        (JOB + "[commands.a.env]\nPORT = 80", "line 3: env"),
        ('[commands.a.b]\ncommand = "x"', "line 1: .*Quote a name"),
        ('[commands.a]\nevery = "1h"', "line 1: 'a' has no command"),
        ('\n[jobs.a]\ncommand = "x"', r"line 2: .*\[commands.backup\]"),
        ('[[commands]]\ncommand = "x"', "line 1: .*a table of its own"),
        ('databse = "x.db"', "line 1: .*Did you mean 'database'"),
        ('app = "missing.py"', "line 1: .*no such file"),
        ("timezone = 3", "line 1: "),
        (JOB.encode() + b"# caf\xe9", "line 3: .*UTF-8"),
        (JOB.encode("utf-8-sig") + b"#\xe9", "line 3: .*UTF-8"),
        (JOB.encode("utf-16"), "line 1: .*UTF-8"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("a." * 100_000 + "a = 1", "1,000 dots", id="dotted"),
        pytest.param("\n" * 500_001, "500,000 lines", id="long"),
        pytest.param("".join(f"k{n} = 1\n" for n in range(999)), "999 keys", id="wide"),
        pytest.param("#" * (toml_file.MAX_BYTES + 1), "limit of 8 MiB", id="large"),
    ],
)
def test_a_mistake_is_told_with_its_line_and_the_way_out(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


_WORDS = st.text("ab.'\"\\#[]{}= \n", max_size=6)
_VALUES = st.recursive(
    _WORDS | st.integers(), lambda inner: st.lists(inner, max_size=3), max_leaves=5
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(_WORDS, st.dictionaries(_WORDS, _VALUES, max_size=3), max_size=3))
def test_each_key_is_found_on_the_line_before_which_it_is_missing(tables):
    text = tomli_w.dumps(tables, multiline_strings=True)
    lines = key_lines(text)
    for name, table in tables.items():
        for key in table:
            *above, line = text.split("\n")[: lines[name, key]]
            before = tomllib.loads("\n".join(above))
            assert list(before[name]) == list(table)[: list(table).index(key)] and " = " in line


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(sorted(toml_file._OPTIONS) + list(toml_file._SETTINGS)),
    st.booleans(),
    st.recursive(
        st.one_of(
            st.text(max_size=4), st.integers(), st.floats(), st.booleans(), st.dates(), st.times()
        ),
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["policy", "cap"]), inner)
        ),
        max_leaves=3,
    ),
)
def test_any_value_is_read_or_refused_with_a_line(key, on_top, value):
    table = (
        {key: value} if on_top else {"commands": {"a": {"command": "x", "every": 60, key: value}}}
    )
    found = toml_file.TomlFile(tomli_w.dumps(table).encode(), "f.toml").found
    assert all(problem.line for problem in found.problems)
    assert on_top or len(found.commands) + bool(found.problems) == 1


def test_a_node_runs_the_files_commands_beside_its_python_app(local, tmp_path):
    local.write("""
        @app.schedule(every=0.2)
        def in_python(): note("python")
    """)
    argv = [sys.executable, "-c", f"import {local.name} as m; m.note('command')"]
    document = {
        "database": "other.db",
        "app": local.file.name,
        "commands": {"c": {"command": argv, "every": 0.2}},
    }
    (tmp_path / "fusee.toml").write_text(tomli_w.dumps(document))
    node = local.spawn([sys.executable, "-m", "fusee", "run"])
    local.wait("python")
    local.wait("command")
    assert node.stop() == 0 and "other.db" in node.log()
