"""`ordered`, `fair` and `debounce` hold for each key, by every way in."""

import pytest
from support.waiting import until

import fusee
from fusee.store.jobs import pruning

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")
on_sqlite = pytest.mark.databases("sqlite")

WAYS = ("sql", "code", "name", "transaction")
APPLY = """
    @app.task(name="apply", key="account", retry=fusee.Fixed("1h", retries=1), {options})
    def apply(account, event):
        note(account, event)
        assert event != "bad" or released("mended")
"""
COMMAND = """
    script = (
        "import json, sys; call = json.load(sys.stdin); "
        "print(json.dumps([[str(call['account']), call['event']], 0, 0]), file=open('notes', 'a'))"
    )
    apply = app.command("apply", [sys.executable, "-Sc", script], key="account", {options})
"""


def events(project, account):
    return [note.words[1] for note in project.notes(account)]


def test_order_holds_across_ways_in_and_against_priority(project, enqueue_by):
    shop = project.load(APPLY.format(options="ordered=True"))
    for number, way in enumerate(WAYS * 2):
        enqueue_by(way, project, "apply", account="ada", event=number)
    shop.apply.using(priority=9).enqueue("ada", 8)
    shop.app.drain()
    assert events(project, "ada") == list(range(9))


@on_sqlite
def test_a_command_has_one_key_however_it_is_enqueued(project, enqueue_by, cli_of, insert):
    shop = project.load(COMMAND.format(options="ordered=True"))
    shop.app.drain()
    held = shop.apply.using(delay="1h").enqueue(account=7, event=0)
    jobs = [enqueue_by(way, project, "apply", account="7", event=1) for way in WAYS]
    made = cli_of(project).json("enqueue", "apply", '{"account": 7, "event": 2}')
    other = enqueue_by("sql", project, "apply", account=8, event=0)
    malformed = insert(project, task="'apply'", args="'{}'")
    shop.app.drain()
    assert {job.state for job in [*jobs, shop.app.job(made["id"])]} == {"blocked"}
    assert other.state == "done"
    assert "its argument 'account'" in malformed.error
    with pytest.raises(fusee.ArgumentError, match="its argument 'account'"):
        shop.apply.enqueue(event=3)
    held.cancel()
    shop.app.drain()
    assert events(project, "7") == [1, 1, 1, 1, 2]


def test_a_delayed_job_without_its_code_holds_back_its_own_key_alone(project, clock_of):
    shop = project.load(APPLY.format(options="ordered=True"))
    shop.app.drain()
    by_name = fusee.App(project.database)
    delayed = by_name.enqueue("apply", ["ada", "first"], delay="1h")
    jobs = [delayed, shop.apply.enqueue("ada", "second"), shop.apply.enqueue("bob", "other")]
    shop.app.drain()
    assert [job.state for job in jobs] == ["scheduled", "blocked", "done"]
    by_name.close()
    clock_of(project).move(minutes=61)
    shop.app.drain()
    assert events(project, "ada") == ["first", "second"]


def test_a_retry_holds_back_its_key_and_a_final_failure_does_not(project, clock_of, cli_of):
    shop = project.load(APPLY.format(options="ordered=True"))
    bad, _, last = (shop.apply.enqueue("ada", event) for event in ("bad", "next", "last"))
    other = shop.apply.enqueue("bob", "other")
    shop.app.drain()
    assert (last.state, other.state) == ("blocked", "done")
    assert f"job {bad.id} with the same key, the first of 2" in cli_of(project)("why", last.id)
    clock_of(project).move(minutes=61)
    shop.app.drain()
    assert events(project, "ada") == ["bad", "bad", "next", "last"]


@pytest.mark.parametrize("way_out", ["retry", "cancel"])
def test_a_strict_order_waits_for_a_person_after_a_failure(project, cli_of, way_out):
    shop = project.load(APPLY.format(options="ordered='strict'"))
    bad, held = shop.apply.using(retry=0).enqueue("ada", "bad"), shop.apply.enqueue("ada", "next")
    shop.app.drain()
    shop.app.store.change(pruning.Pruner(pruning.Retention(0, 0)).prune)
    cli = cli_of(project)
    assert f"cancel {bad.id}" in cli("why", held.id)
    assert (bad.state, held.state) == ("failed", "blocked")
    project.release("mended")
    cli(way_out, bad.id)
    shop.app.drain()
    assert events(project, "ada") == ["bad"] * (2 if way_out == "retry" else 1) + ["next"]


@on_sqlite
def test_a_durable_job_keeps_its_place_and_a_child_behind_it_fails(project):
    shop = project.load("""
        @app.task(ordered=True, key="account", retry=0)
        def apply(account, event):
            if event == "waits":
                fusee.current().wait_for("approved")
            if event == "recurses":
                fusee.current().run("again", apply.step(account, "child"))
    """)
    jobs = [shop.apply.enqueue("ada", event) for event in ("waits", "recurses", "last")]
    project.drain()  # a real node, which must not wait for the jobs behind the first
    assert [job.state for job in jobs] == ["blocked"] * 3
    shop.app.signal("approved")
    shop.app.drain()
    assert [job.state for job in jobs] == ["done", "failed", "done"]
    assert "behind its own parent" in jobs[1].error


def test_a_deploy_orders_the_jobs_that_wait_and_the_next_one_frees_them(project, release_of):
    source = """
        @app.task(name="apply", {options})
        def apply(): ...
    """
    shop = project.load(source.format(options=""))
    shop.app.drain()
    shop.apply.using(delay="1h").enqueue()
    second = shop.apply.enqueue()
    release_of(project, source.format(options="ordered=True")).app.drain()
    assert second.state == "blocked"
    shop.app.drain()
    assert second.state == "done"


def test_a_job_that_holds_back_its_key_no_longer_does_not_block_a_later_one(project, release_of):
    strict = project.load(APPLY.format(options='ordered="strict"'))
    strict.apply.using(retry=0).enqueue("ada", "bad")
    strict.app.drain()
    lenient = release_of(project, APPLY.format(options="ordered=True"))
    lenient.app.drain()
    later = lenient.app.enqueue("apply", ["ada", "closed"])
    lenient.app.drain()
    assert later.state == "done"


@pytest.mark.long
@pytest.mark.databases("postgres")
def test_order_holds_over_nodes_that_are_killed(project):
    shop = project.load("""
        @app.task(ordered=True, key="account", retry=fusee.Fixed(0.05))
        def apply(account, event):
            note(account, event)
            time.sleep(0.005)
            assert event % 9 or fusee.current().attempt > 1
            note(account, event)
    """)
    nodes = [project.start(workers=2) for _ in range(3)]
    calls = [{"account": account, "event": n} for n in range(30) for account in range(5)]
    jobs = shop.apply.enqueue_many(calls)
    for count, node in zip((60, 160), nodes, strict=False):
        project.wait(count=count)
        node.kill(everything=True)
    for job in jobs[-5:]:
        job.result("60s")
    for account in range(5):
        seen = events(project, account)
        assert seen == sorted(seen) and set(seen) == set(range(30))


@pytest.mark.parametrize("way", WAYS)
def test_another_key_does_not_wait_behind_a_backlog(project, enqueue_by, way):
    shop = project.load(APPLY.format(options="fair=True"))
    shop.apply.enqueue_many({"account": "big", "event": n} for n in range(12))
    for number in range(2):
        enqueue_by(way, project, "apply", account="small", event=number)
    shop.app.drain()
    accounts = [note.words[0] for note in project.notes()]
    assert accounts[:6].count("small") == 2
    assert events(project, "big") == list(range(12))


def test_turns_hold_in_line_for_a_resource_and_priority_holds_over_them(project, clock_of, cli_of):
    shop = project.load("""
        @app.task(fair=True, key="tenant", uses=app.resource("crm", rate="4/h"))
        def push(tenant):
            note(tenant)

        @app.task
        def plain(name):
            note(name)
    """)
    shop.plain.using(priority=-1).enqueue("low")
    shop.push.enqueue_many([{"tenant": "big"}] * 20)
    shop.plain.using(priority=1).enqueue("high")
    shop.app.drain()
    shop.push.enqueue_many([{"tenant": "small"}] * 5)
    clock_of(project).move(minutes=61)
    shop.app.drain()
    order = [note.words[0] for note in project.notes()]
    assert order == ["high", *["big"] * 4, "low", "small", "big", "small", "big"]


@pytest.mark.parametrize("source", [APPLY, COMMAND], ids=["function", "command"])
def test_a_burst_by_every_way_in_runs_once_with_the_last_arguments(
    project, enqueue_by, clock_of, source
):
    shop = project.load(source.format(options="debounce='10m'"))
    jobs = [enqueue_by(way, project, "apply", account="ada", event=way) for way in WAYS]
    long = "x" * 5000
    jobs.append(enqueue_by("sql", project, "apply", account="ada", event=long))
    enqueue_by("code", project, "apply", account="bob", event="other")
    shop.app.drain()
    assert project.notes() == []
    clock_of(project).move(minutes=11)
    shop.app.drain()
    assert (events(project, "ada"), events(project, "bob")) == ([long], ["other"])
    assert {job.state for job in jobs} == {"done"}


@on_sqlite
def test_an_operator_is_told_that_a_call_was_merged(project, cli_of):
    project.load(COMMAND.format(options="debounce='10m'")).app.drain()
    calls = [cli_of(project).json("enqueue", "apply", '{"account": 7}') for _ in range(2)]
    assert [(call["id"], call["created"]) for call in calls] == [(1, True), (1, False)]


@on_sqlite
def test_a_steady_stream_runs_at_debounce_max_and_a_bad_call_replaces_nothing(
    project, clock_of, insert, cli_of
):
    shop = project.load("""
        @app.task(name="apply", debounce="10m", debounce_max="25m")
        def apply(event: int):
            note("all", event)
            if event == 4:
                apply.enqueue(99)  # a call during the run, which the next ones are merged into
    """)
    clock = clock_of(project)
    first = shop.apply.enqueue(0)
    bad = insert(project, task="'apply'", args="""'{"event": "text"}'""")
    shop.app.drain()
    assert "at the latest" in cli_of(project)("why", first.id)
    assert (bad.state, first.args) == ("failed", [0])
    for event in range(1, 7):
        clock.move(minutes=6)
        shop.app.drain()
        assert (shop.apply.enqueue(event) == first) is (event <= 4)
    clock.move(minutes=11)
    shop.app.drain()
    assert events(project, "all") == [4, 6]


@pytest.mark.databases("postgres", "mysql")
def test_a_call_that_is_committed_after_its_burst_has_run_gets_a_run_of_its_own(
    project, connect, clock_of
):
    shop = project.load(APPLY.format(options="debounce='10m'"))
    shop.apply.enqueue("ada", "early")
    connection = connect(project)
    shop.apply.using(connection=connection).enqueue("ada", "late")
    clock_of(project).move(minutes=11)
    shop.app.drain()
    connection.commit()
    shop.app.drain()
    assert events(project, "ada") == ["early", "late"]


@on_sqlite
def test_a_running_job_counts_under_a_keyed_limit_that_is_added_meanwhile(project, release_of):
    source = """
        @app.task(name="export", {options})
        def export(account):
            note("start")
            hold("go")
    """
    project.load(source.format(options="")).export.enqueue("ada")
    project.start(workers=1)
    project.wait("start")
    newer = release_of(project, source.format(options="limit=1, key='account'"))
    newer.start(workers=2)
    second = newer.module.export.enqueue("ada")
    until(lambda: second.state == "blocked")
    assert len(project.notes("start")) == 1
    project.release("go")
    second.result("20s")


def test_a_blocked_job_leaves_its_gate_as_soon_as_a_deploy_gives_it_another(project, release_of):
    source = """
        @app.task(name="export", rate="{rate}")
        def export(): ...
    """
    shop = project.load(source.format(rate="1/h"))
    _, ahead, behind = [
        *shop.export.enqueue_many([{}] * 2),
        shop.export.using(rate="1/h").enqueue(),
    ]
    shop.app.drain()
    assert (ahead.state, behind.state) == ("blocked", "blocked")
    release_of(project, source.format(rate="1/2h")).app.drain()  # its own rate now sets it apart
    assert (ahead.state, behind.state) == ("blocked", "done")
