"""Which incidents alert, and how often. Alerts go to a callback that writes them down."""

import json
import sys
import time
from contextlib import closing

import pytest
from support.waiting import until

import fusee
from fusee.admin.explain import health
from fusee.store import incidents
from fusee.store.nodes import Owner
from fusee.store.queries import live_nodes, problems

TELL = """
def tell(alert):
    note("alert", alert["kind"], alert["subject"], alert["message"])

app.registry.notify = app.alert_targets(tell)

@app.task(retry=0)
def work(ok):
    assert ok, "out of paper"

@app.schedule(cron="0 0 1 1 *", alert_after=2, on_error="continue")
def download():
    assert released("mended"), "no route"
"""


def told(project):
    """Every alert so far. One that a finished job caused was added in the same transaction."""
    app = project.app
    until(lambda: all(job.state == "done" for job in app.jobs(task="notify.tell")))
    return [tuple(note.words[1:3]) for note in project.notes("alert")]


def finish(job):
    until(lambda: job.state in ("done", "failed"))


def run(project, name):
    finish(project.app.schedules[name].trigger())


def test_a_streak_alerts_once_at_its_threshold_and_once_on_recovery_across_restarts(project):
    project.load(TELL)
    node = project.start()
    run(project, "download")
    assert told(project) == []
    run(project, "download")
    assert told(project) == [("failing", "download")]
    assert "no route" in project.notes("alert")[0].words[3]
    node.stop()
    project.start()
    run(project, "download")
    project.release("mended")
    run(project, "download")
    run(project, "download")
    assert told(project) == [("failing", "download"), ("recovered", "download")]


def test_many_failures_on_two_nodes_are_one_incident(project):
    shop = project.load(TELL)
    project.start(workers=2), project.start(workers=2)
    for job in shop.work.enqueue_many([{"ok": False}] * 40):
        finish(job)
    assert told(project) == [("failed", shop.work.name)]
    for job in shop.work.enqueue_many([{"ok": True}] * 200):
        finish(job)
    assert [kind for kind, _ in told(project)] == ["failed", "recovered"]


def test_a_flapping_task_goes_quiet_until_it_has_been_calm(local):
    shop = local.load(TELL)
    local.start()
    for ok in [False, True] * 10:
        finish(shop.work.enqueue(ok))
    assert [kind for kind, _ in told(local)] == ["failed", "recovered"] * 2 + ["failed"]
    assert "keeps coming back" in local.notes("alert")[-1].words[3]
    sql = "UPDATE fusee_incident SET seen = seen - ?"
    shop.app.store.transact(lambda db: db.execute(sql, incidents.CALM))
    finish(shop.work.enqueue(True))
    finish(shop.work.enqueue(False))
    assert [kind for kind, _ in told(local)][5:] == ["recovered", "failed"]
    assert "keeps coming back" not in local.notes("alert")[-1].words[3]


def test_each_halt_and_a_stall_give_one_alert_that_names_them(local):
    shop = local.load(
        TELL
        + """
@app.schedule(cron="0 0 1 1 *")
def sync():
    if not released("renewed"):
        raise fusee.Halt("the key has expired")

@app.task(stall="200ms", retry=0)
def stuck():
    hold("never")
"""
    )
    local.start()
    run(local, "sync")
    shop.app.schedules["sync"].on()
    run(local, "sync")
    finish(shop.stuck.enqueue())
    local.release("renewed")
    run(local, "sync")  # it succeeds, but the schedule is still halted
    assert told(local) == [("halted", "sync")] * 2 + [("stalled", shop.stuck.name)]


def test_an_overdue_schedule_alerts_once_over_two_nodes_and_recovers(project):
    project.load(TELL)
    project.start(), project.start()
    project.app.schedules["download"].edit(overdue="1s")
    project.wait("alert", "overdue")
    time.sleep(1.2)  # in which both nodes look again
    assert told(project) == [("overdue", "download")]
    project.release("mended")
    run(project, "download")
    assert told(project)[:2] == [("overdue", "download"), ("recovered", "download")]


def test_a_dead_node_is_reported_once_by_its_peers_and_a_clean_stop_is_not(local):
    local.load(TELL)
    nodes = [local.start() for _ in range(4)]
    nodes[0].stop()
    nodes[1].kill()
    [alert] = local.wait("alert")
    assert f"PID {nodes[1].pid} on {alert.words[2]})" in alert.words[3]
    local.start()
    local.wait("alert", "recovered")
    assert [kind for kind, _ in told(local)] == ["node died", "recovered"]


def test_a_lone_node_reports_its_own_death_when_it_is_started_again(local):
    local.load(TELL)
    local.start().kill()
    local.start()
    assert sorted(note.words[1] for note in local.wait("alert", count=2)) == [
        "node died",
        "recovered",
    ]


@pytest.mark.long
def test_a_replacement_on_another_host_reports_the_death_and_the_recovery(cluster):
    cluster.load(TELL)
    start = "import socket, {} as m; socket.gethostname = lambda: 'old-pod'; m.app.run(lease=3)"
    elsewhere = {"FUSEE_STATE_DIR": str(cluster.folder / "elsewhere")}
    old = cluster.spawn([sys.executable, "-c", start.format(cluster.name)], elsewhere)
    old.logged("is ready", timeout=60)
    old.kill()
    cluster.start(lease=3)
    cluster.wait("alert", count=2)
    assert told(cluster) == [("node died", "old-pod"), ("recovered", "old-pod")]


def test_a_full_pool_and_a_queue_filter_hold_no_alert_up(local):
    shop = local.load(
        TELL
        + """
@app.task(queue="busy")
def hog():
    note("hog")
    hold("never")

@app.schedule(cron="0 0 1 1 *", queue="busy")
def broken():
    raise ValueError
"""
    )
    local.start(workers=1, queues="busy")
    shop.hog.enqueue_many([{}] * 50)
    local.wait("hog")
    shop.app.schedules["broken"].trigger()
    local.wait("alert", "failing", "broken")


def test_a_command_gets_the_alert_as_json_and_a_failing_alert_raises_no_other(local):
    save = [sys.executable, "-c", "import sys; open('got', 'a').write(sys.stdin.read()); exit(1)"]
    shop = local.load(
        f"""
        app.command("page", {save!r}, retry=0)

        @app.task(retry=0)
        def work():
            raise ValueError("no; $(luck)")
        """,
        notify="task:page",
    )
    job = shop.work.enqueue()
    local.drain()
    alert = json.loads((local.folder / "got").read_text())
    assert (alert["kind"], alert["job"]) == ("failed", job.id)
    assert "no; $(luck)" in alert["message"]
    assert [job.state for job in shop.app.jobs(task="page")] == ["failed"]


def test_with_no_alerts_set_a_failure_writes_no_incident(local):
    shop = local.load("app.task(name='bad', retry=0)(lambda: 1 / 0)")
    job = shop.app.enqueue("bad")
    local.drain()
    assert [(one.id, one.state) for one in shop.app.jobs()] == [(job.id, "failed")]
    assert shop.app.store.read(lambda db: db.value("SELECT count(*) FROM fusee_incident")) == 0


@pytest.mark.parametrize("target", ["s3cret@example.com", "task:", "json://a\nb/s3cret", 7])
def test_what_is_no_target_is_refused_at_once_and_not_repeated(target):
    with pytest.raises(fusee.UsageError, match="apprise URL") as caught:
        fusee.App("unused.db", notify=[target])
    assert "s3cret" not in str(caught.value)


def test_a_job_enqueued_by_hand_does_not_pass_for_its_schedule_s_recovery(local):
    shop = local.load(TELL)
    local.start()
    run(local, "download"), run(local, "download")
    local.release("mended")
    finish(shop.download.enqueue())
    assert told(local) == [("failing", "download")]
    run(local, "download")
    assert told(local) == [("failing", "download"), ("recovered", "download")]


def test_a_poll_s_own_target_hears_of_its_failed_items(local):
    local.load("""
        def tell(alert):
            note("alert", alert["kind"], alert["subject"])

        @app.poll(lambda: [1], name="confirm", notify=tell, retry=0)
        def confirm(row):
            raise OSError
    """)
    local.start()
    assert local.wait("alert")[0].words[1:] == ["failed", "confirm.item"]


def test_an_alert_that_is_retried_by_hand_still_runs_on_any_node(local):
    shop = local.load("""
        @app.task(name="pager", retry=0)
        def pager(alert):
            assert released("mended")

        app.registry.notify = ["task:pager"]
        work = app.task(name="work", retry=0)(lambda: 1 / 0)
    """)
    local.start(queues="default")
    shop.work.enqueue()
    [alert] = until(lambda: shop.app.jobs("failed", "pager"))
    local.release("mended")
    alert.retry().result(20)


@pytest.mark.long
def test_a_container_that_is_made_anew_under_its_name_reports_its_recovery(cluster):
    cluster.load(TELL)
    cluster.start(lease=3, env={"FUSEE_STATE_DIR": str(cluster.folder / "gone")}).kill()
    cluster.start(lease=3)
    cluster.wait("alert", count=2)
    assert [kind for kind, _ in told(cluster)] == ["node died", "recovered"]


def test_an_alert_that_waits_for_a_mistaken_target_goes_to_the_corrected_one(project):
    shop = project.load(TELL + "app.registry.notify = ['task:notify.tel']")
    node = project.start()
    finish(shop.work.enqueue(False))
    [stranded] = shop.app.jobs(task="notify.tel")
    project.write(TELL)
    node.signal("SIGHUP")
    project.wait("alert")
    assert (told(project), stranded.state) == ([("failed", shop.work.name)], "cancelled")


def with_grace(seconds):
    """Source that makes a node look often, and replaces the minutes of the real grace."""
    return f"""
from fusee.alerts import checks
checks.GRACE, checks.INTERVAL = {seconds}, 0.05
"""


def let_nodes_look():
    time.sleep(1.2)  # No event shows that a node has looked and has found nothing new.


@pytest.mark.long
def test_work_that_cannot_start_alerts_once_over_two_nodes_and_recovers(project):
    shop = project.load(TELL + with_grace(0.3))
    project.start(queues="default"), project.start(queues="default")
    shop.app.pause("held")
    shop.work.using(queue="held").enqueue(True)
    shop.work.using(queue="videos").enqueue(True)
    misspelt = shop.app.enqueue("misspelt")
    with closing(fusee.App(project.database)) as newer:
        newer.enqueue(shop.work.name, kwargs={"ok": True, "width": 1})
    project.wait("alert", count=3)
    let_nodes_look()
    assert sorted(told(project)) == [
        ("unfit arguments", shop.work.name),
        ("unknown task", "misspelt"),
        ("unserved queue", "videos"),
    ]
    misspelt.cancel()
    project.start(queues="videos")
    project.wait("alert", "recovered", count=2)
    assert sorted(told(project)[3:]) == [("recovered", "misspelt"), ("recovered", "videos")]


def test_a_host_with_no_node_alerts_unless_it_is_in_maintenance(local):
    backup = 'app.command("backup", "true", cron="0 0 1 1 *", hosts="beta")'
    shop = local.load(TELL + with_grace(0.3) + backup)
    beta = local.start(env={"FUSEE_HOST": "beta"})
    shop.app.pause_all(host="beta")
    shop.app.schedules["backup"].edit(overdue="0.5s")
    beta.stop()
    local.start(env={"FUSEE_HOST": "alpha"})
    let_nodes_look()
    assert told(local) == []
    shop.app.resume_all()
    local.wait("alert", count=2)
    assert sorted(told(local)) == [("no host", "beta"), ("overdue", "backup")]
    local.start(env={"FUSEE_HOST": "beta"})
    local.wait("alert", "recovered", "beta")


def test_a_queue_that_gets_its_node_within_the_grace_sends_no_alert(local):
    shop = local.load(TELL + with_grace(60))
    local.start(queues="default")
    job = shop.work.using(queue="videos").enqueue(True)
    let_nodes_look()
    local.start(queues="videos")
    finish(job)
    assert told(local) == []


@pytest.mark.long
def test_one_job_that_keeps_failing_among_successes_alerts_once_across_a_restart(project):
    shop = project.load(TELL + with_grace(60))
    node = project.start()
    poisoned = shop.work.using(retry=fusee.Fixed("1h")).enqueue(False)

    def fail_and_let_another_succeed(attempt):
        until(lambda: poisoned.attempts == attempt and poisoned.state == "scheduled")
        finish(shop.work.enqueue(True))

    for attempt in range(1, 5):
        fail_and_let_another_succeed(attempt)
        poisoned.retry()
    fail_and_let_another_succeed(5)
    assert "out of paper" in project.wait("alert")[0].words[3]
    node.stop()
    project.start()
    poisoned.retry()
    fail_and_let_another_succeed(6)
    let_nodes_look()
    assert told(project) == [("keeps failing", shop.work.name)]
    assert [one.kind for one in health.check(shop.app.store).problems] == ["keeps failing"]
    poisoned.cancel()
    project.wait("alert", "recovered", shop.work.name)
    assert len(told(project)) == 2 and health.check(shop.app.store).ok


def test_a_task_that_keeps_failing_and_then_gives_a_job_up_recovers_once(local):
    shop = local.load(TELL + with_grace(60))
    local.start()
    job = shop.work.using(retry=fusee.Fixed("1h", retries=5)).enqueue(False)
    for attempt in range(1, 6):
        until(lambda attempt=attempt: job.attempts == attempt and job.state == "scheduled")
        if attempt == 5:
            local.wait("alert")
        job.retry()
    finish(job)
    finish(shop.work.enqueue(True))
    local.wait("alert", "recovered")
    let_nodes_look()
    assert [kind for kind, _ in told(local)] == ["keeps failing", "failed", "recovered"]


@pytest.mark.long
def test_health_notify_alerts_once_that_no_node_works_and_the_next_node_recovers(project, cli):
    pager = """
def pager(alert):
    assert released("reachable"), "no signal"
    note("alert", alert["kind"])

app.registry.notify = app.alert_targets(pager)
"""
    app = project.load(pager).app

    def check(code=1):
        return cli("-A", project.file, "health", "--notify", code=code)

    node = project.start()
    check(code=0)
    node.stop()
    assert "The alert" not in check()  # It may only be restarting.
    app.store.transact(lambda db: db.execute("UPDATE fusee_app SET clock = clock - 121000000"))
    assert "FAILED: AssertionError: no signal" in check()
    project.release("reachable")
    assert ": sent" in check()
    assert "The alert" not in check()
    project.start()
    project.wait("alert", "recovered")
    assert [note.words[1] for note in project.notes("alert")] == ["no node", "recovered"]


def test_health_notify_refuses_what_could_never_send_an_alert(local, cli):
    local.load().app.jobs()
    assert "No alert target" in cli("--db", local.database, "health", "--notify", code=2)
    assert "leave out --local" in cli("health", "--notify", "--local", code=2)


def test_a_node_s_checks_cost_the_same_however_many_jobs_wait(local):
    shop = local.load(TELL)
    app = shop.app
    local.start(queues="default").stop()
    kinds = set(problems.ProblemKind) - {problems.ProblemKind.WAITING}
    first = shop.work.enqueue(True)

    def cost_with_more_jobs(count):
        for options in {"queue": "videos"}, {"delay": "1h"}, {"limit": 1}, {"after": first}:
            shop.work.using(**options).enqueue_many([{"ok": True}] * count)
        steps = []

        def check(db):
            working = Owner(1, "", "", 0, 0, db.now(), db.now() + 10**9, None, "{}")
            live = live_nodes.read(db, "default", lambda node: False)._replace(nodes=[working])
            db.connection.set_progress_handler(lambda: steps.append(1), 100)
            problems.find(db, "default", live, kinds, failed_jobs=[first.id])
            db.connection.set_progress_handler(None, 0)

        app.store.read(check)
        return len(steps)

    few, many = cost_with_more_jobs(1000), cost_with_more_jobs(5000)
    assert 0 < many < few * 1.2


def test_an_attempt_that_cannot_end_alerts_with_what_holds_it_and_recovers(local):
    stuck = """
from concurrent.futures import ThreadPoolExecutor
from fusee.store.queries import problems
problems._LATE = 0

@app.task(name="stuck", threaded=True, grace=0.1, retry=fusee.Fixed(3600, retries=1))
def stuck():
    ThreadPoolExecutor(1).submit(hold, "go")
    raise ValueError("no stock")
"""
    shop = local.load(TELL + with_grace(0.1) + stuck)
    shop.stuck.enqueue()
    local.start(workers=2)
    [alert] = local.wait("alert")
    assert alert.words[1:3] == ["cannot end", "stuck"] and "1 call in an executor" in alert.words[3]
    local.release("go")
    local.wait("alert", "recovered")
    assert told(local) == [("cannot end", "stuck"), ("recovered", "stuck")]
