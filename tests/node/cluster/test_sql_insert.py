"""The documented insert, from real PHP, and rows that are wrong in every way."""

import json
import re
import subprocess
from urllib.parse import urlsplit

import pytest
from support.manual import examples
from support.php import environment
from support.tools import need
from support.waiting import until

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

INSERT_ALL = """<?php
$db = new PDO(getenv('SHOP_DSN'), getenv('SHOP_USER') ?: null, getenv('SHOP_PASSWORD') ?: null);
$db->beginTransaction();
foreach (json_decode(file_get_contents('php://stdin'), true) as $row) {
    if (isset($row['hex'])) { $row[$row['hex']] = hex2bin($row[$row['hex']]); unset($row['hex']); }
    $marks = implode(', ', array_fill(0, count($row), '?'));
    $names = implode(', ', array_keys($row));
    $db->prepare("INSERT INTO fusee_job ($names) VALUES ($marks)")->execute(array_values($row));
    echo $db->lastInsertId(), "\\n";
}
$db->commit();
"""


def example(language):
    return examples("sql-insert.md", language)[0]


def php(project, source, given=None):
    (script := project.folder / "button.php").write_text(source)
    done = subprocess.run(
        [need("php"), script],
        input=json.dumps(given),
        env=environment(project.database),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [project.app.job(number) for number in re.findall(r"\d+", done.stdout)]


def test_the_manuals_inserts_run(project, run_sql):
    project.load(example("python").replace("...", "return order"))
    project.start()
    run_sql(project.database, "CREATE TABLE orders (id INTEGER)")
    [job] = php(project, example("php"))
    assert job.result(20) == 7
    run_sql(project.database, example("sql"))
    until(lambda: len(project.app.jobs(state="done")) == 2)


MALFORMED = [
    ({"args": "{'n': 1}"}, "JSON"),
    ({"args": ""}, "JSON"),
    ({"args": "7"}, "object or array"),
    ({"args": "null"}, "object or array"),
    ({"args": '{"n": NaN}'}, "JSON"),
    ({"args": '["\\ud800"]'}, ""),
    ({"args": "[" * 50_000 + "]" * 50_000}, ""),
    ({"args": json.dumps(["x" * 1_000_001])}, "limit"),
    ({"task": ""}, "task"),
    ({"task": "two\nlines"}, "task"),
    ({"task": "x" * 300}, "task"),
    ({"queue": "a|b"}, "queue"),
    ({"queue": ""}, "queue"),
    ({"priority": 2**62}, "priority"),
    ({"options": "delay=5"}, "options"),
    ({"options": "[1]"}, "options"),
    ({"options": '{"dealy": 5}'}, "dealy"),
    ({"options": '{"delay": "soon"}'}, "delay"),
    ({"options": '{"delay": 1e300}'}, "delay"),
    ({"options": '{"at": "2030-01-01 10:00"}'}, "at"),
    ({"options": '{"retry": {"kind": []}}'}, "retry"),
    ({"options": '{"retry": [1, 2]}'}, "retry"),
    ({"options": '{"rate": "0/s", "limit": {}}'}, "rate"),
    ({"options": '{"unique": {"a": [1]}, "unique_until": []}'}, "unique"),
    ({"options": '{"command": "true"}'}, "command"),
    ({"schedule": 99}, "column"),
    ({"created": 2**63 - 1, "options": '{"delay": 5}'}, "time"),
    ({"due": -(2**63)}, "time"),
    ({"due": 2**62}, "time"),
    ({"attempt": 2**63 - 1}, "column"),
]
ONLY_SQLITE_STORES = [
    ({"args": "5b22ff225d", "hex": "args"}, ""),
    ({"task": "ff00", "hex": "task"}, "task"),
    ({"queue": "ff", "hex": "queue"}, "queue"),
    ({"options": "ff", "hex": "options"}, ""),
    ({"priority": "high"}, "priority"),
    ({"priority": 1.5}, "priority"),
    ({"due": "tomorrow"}, "time"),
    ({"expires": "never"}, "time"),
    ({"created": "2030-01-01 10:00:00"}, "time"),
    ({"attempt": "first"}, "column"),
]


def test_each_malformed_row_fails_alone_with_its_reason(project):
    project.load("""
        @app.task(name="echo")
        def echo(n="nothing"):
            return n
    """)
    node = project.start(workers=1)
    cases = MALFORMED + ONLY_SQLITE_STORES * ("://" not in project.database)
    good = [
        {"args": '{"n": "\\ud83d\\ude00"}'},
        {"args": '["é😀"]'},
        {},
        {"args": "[]", "options": "[]"},
    ]
    rows = [*good[:2], *(row for row, _ in cases), *good[2:]]
    jobs = php(project, INSERT_ALL, [{"task": "echo"} | row for row in rows])
    assert [job.result(20) for job in jobs[:2] + jobs[-2:]] == ["😀", "é😀", "nothing", "nothing"]
    until(lambda: not project.app.jobs(state="ready") + project.app.jobs(state="running"))
    wrong = [
        (str(row)[:80], job.state, str(job.error)[:200])
        for job, (row, reason) in zip(jobs[2:-2], cases, strict=True)
        if job.state != "failed" or reason not in job.error
    ]
    assert wrong == []
    assert node.stop() == 0


def test_inserted_rows_get_their_options_and_their_tasks_defaults(project):
    project.load("""
        @app.task(name="echo", priority=5)
        def echo(n):
            note(n)
    """)
    project.app.drain()
    rows = [
        {"args": '["low"]', "priority": 1},
        {"args": '["default"]'},
        {"args": '["high"]', "options": '{"priority": 9, "unique": "k"}'},
        {"args": '["twin"]', "options": '{"unique": "k"}'},
        {"args": '["later"]', "options": '{"delay": "10m"}'},
        {"args": '["dated"]', "options": '{"at": "2999-01-01T10:00:00+02:00"}'},
        {"task": "not.deployed.yet"},
    ]
    jobs = php(project, INSERT_ALL, [{"task": "echo"} | row for row in rows])
    project.app.drain()
    assert [note.words[0] for note in project.notes()] == ["high", "default", "low"]
    assert [job.state for job in jobs[3:]] == ["cancelled", "scheduled", "scheduled", "ready"]
    assert f"job {jobs[2].id} " in jobs[3].error


@pytest.mark.databases("postgres", "mysql")
def test_the_inserting_program_needs_only_the_documented_rights(cluster, run_sql):
    cluster.load().app.jobs()
    url = urlsplit(cluster.database)
    user = f"shop_{url.path[1:]}"
    if url.scheme == "mysql":
        grants = [f"CREATE USER {user} IDENTIFIED BY 'secret'"]
    else:
        grants = [
            f"CREATE USER {user} PASSWORD 'secret'",
            f"GRANT USAGE ON fusee_job_id_seq TO {user}",
        ]
    for statement in *grants, f"GRANT INSERT ON fusee_job TO {user}":
        run_sql(cluster.database, statement)
    cluster.database = url._replace(netloc=f"{user}:secret@{url.hostname}:{url.port}").geturl()
    [job] = php(cluster, INSERT_ALL, [{"task": "echo"}])
    assert job.state == "ready"
