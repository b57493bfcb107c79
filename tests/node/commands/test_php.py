"""The PHP file that `fusee php` prints, in real PHP."""

import json
import subprocess
import time
from importlib import resources

import pytest
from support import php
from support.tools import need
from support.waiting import until

import fusee

SERVE = """<?php
require 'fusee.php';
Fusee\\serve(function (array $args, Fusee\\Job $job) {
    switch ($args['do'] ?? 'echo') {
        case 'throw': throw new LogicException("stock file \\xff is empty", 0, new Error('inner'));
        case 'abort': throw new Fusee\\Abort('no such order');
        case 'retry': throw new Fusee\\Retry('busy', after: '1h');
        case 'snooze': throw new Fusee\\Snooze(new DateTime('+1 hour'));
        case 'fatal': ini_set('memory_limit', '4M'); return str_repeat('x', 1 << 24);
        case 'buffer': ob_start(); echo 'buffered'; return NAN;
        case 'further':
            $job->progress(1, 2);
            $job->note('half');
            $job->enqueue('serve');
            $job->enqueue('serve', ['n' => 1], ['delay' => '1h']);
            return $job->id;
        default: return $args + $job->meta;
    }
});
"""
ENQUEUE = """<?php
require 'fusee.php';
$db = new PDO(getenv('SHOP_DSN'), getenv('SHOP_USER') ?: null, getenv('SHOP_PASSWORD') ?: null);
$db->beginTransaction();
Fusee\\enqueue($db, 'serve', ['rolled' => 'back']);
$db->rollBack();
$db->beginTransaction();
$ids = [
    Fusee\\enqueue($db, 'serve', ['text' => "é \\u{1F600} \\0 ' \\\\", 'price' => 1.0]),
    Fusee\\enqueue($db, 'serve', [], ['at' => new DateTime('+1 hour'), 'unique' => 'a']),
];
$db->commit();
$db->setAttribute(PDO::ATTR_ERRMODE, PDO::ERRMODE_SILENT);
$refused = [];
foreach ([$db, new PDO('sqlite::memory:', options: [PDO::ATTR_ERRMODE => 0])] as $size => $one) {
    try {
        Fusee\\enqueue($one, 'serve', [str_repeat('x', $size ? 1 : 1_000_000)]);
    } catch (Exception $error) {
        $refused[] = get_class($error);
    }
}
echo json_encode([$ids, $refused]);
"""


def load(project, resident=True):
    (project.folder / "fusee.php").write_bytes(
        (resources.files("fusee") / "contrib/php/fusee.php").read_bytes()
    )
    (project.folder / "serve.php").write_text(SERVE)
    command = [need("php"), "serve.php"]
    return project.load(
        f"serve = app.command('serve', {command!r}, resident={resident}, retry=0)"
    ).serve


@pytest.mark.parametrize("resident", [True, False])
def test_serve_turns_what_a_handler_does_into_replies(local, resident):
    task = load(local, resident)
    names = "throw", "fatal", "buffer", "further", "snooze"
    jobs = {name: task.enqueue(do=name) for name in names}
    jobs |= {name: task.using(retry=1).enqueue(do=name) for name in ("abort", "retry")}
    echo = task.using(meta={"shop": 1}).enqueue(text="é" * 100_000, big=1 << 70)
    local.drain(workers=1)
    assert echo.result(0) == {"text": "é" * 100_000, "big": str(1 << 70), "shop": 1}
    assert jobs["throw"].error.startswith("LogicException: stock file \ufffd is empty\nin ")
    assert "Caused by Error: inner" in jobs["throw"].error
    assert "code 255: Allowed memory size" in jobs["fatal"].error
    assert (jobs["abort"].state, jobs["abort"].error.split("\n")[0]) == ("failed", "no such order")
    for name in "retry", "snooze":
        assert abs(jobs[name].due.timestamp() - time.time() - 3600) < 120
    assert jobs["buffer"].result(0) is None
    assert jobs["buffer"].history[0].output.startswith(b"bufferedfusee: the result was dropped")
    assert jobs["further"].result(0) == jobs["further"].id
    assert jobs["further"].history[0].note == "half"
    assert [fusee.Job(local.app, echo.id + n).state for n in (1, 2)] == ["done", "scheduled"]


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_enqueue_joins_the_callers_transaction(project):
    load(project)
    project.start()
    (project.folder / "enqueue.php").write_text(ENQUEUE, encoding="utf-8")
    env = php.environment(project.database)
    out = subprocess.check_output([need("php"), "enqueue.php"], cwd=project.folder, env=env)
    ids, refused = json.loads(out)
    now, later = map(project.app.job, ids)
    assert now.result(30) == {"text": "é \U0001f600 \0 ' \\", "price": 1.0}
    until(lambda: later.state == "scheduled")
    assert len(project.app.jobs()) == 2
    assert refused == ["LengthException", "PDOException"]
