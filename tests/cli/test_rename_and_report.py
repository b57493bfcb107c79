"""`fusee rename`, `fusee report`, and `--since`. Jobs run in this process."""

from datetime import UTC, datetime, timedelta

from fusee.store.jobs import renamed_history
from fusee.store.queries import queue_queries

SHOP = """
@app.task(name="{task}", retry=fusee.Fixed(0, retries=1))
def work(fail=False):
    print("worked")
    assert not fail, "out of paper"

@app.schedule(name="{schedule}", every="1d")
def nightly():
    pass
"""


def tasks_of(cli, *words):
    return sorted(job["task"] for job in cli.json("jobs", *words))


def drain(cli):
    cli.real("run", "--drain", "--allow-stored-commands")


def test_a_stored_command_keeps_its_history_its_switch_and_its_line(any_cli, monkeypatch):
    cli = any_cli
    monkeypatch.setattr(renamed_history, "_BATCH", 2)
    (cli.folder / "crontab").write_text("0 3 * * * echo dumped\n")
    [old] = [one["name"] for one in cli.json("import", "crontab", "--on")]
    cli("add", "other", "--manual", "--", "true")
    cli("add", "weekly", "--task=other", "--every=7d")
    for _ in range(3):
        cli("enqueue", old)
    assert "unfinished jobs" in cli("rename", old, "backup", code=2).err
    drain(cli)
    cli("off", old)
    assert "exists already" in cli("rename", old, "other", code=2).err
    assert "no schedule or task" in cli("rename", "nothing", "backup", code=1).err

    cli("rename", old, "backup")
    cli("rename", "weekly", "sunday")
    cli("rename", "other", "another")
    found = {one["name"]: (one["task"], one["status"]) for one in cli.json("status")}
    assert found == {
        "backup": ("backup", "OFF"),
        "sunday": ("another", "ON"),
        "another": ("another", "ON"),
    }
    assert tasks_of(cli) == ["backup"] * 3 and cli("logs", "backup").out == "dumped\n"
    assert "switched off" in cli("why", "backup").out and not cli.json("changes", old)
    [again] = cli.json("import", "crontab", "--prune")
    assert (again["name"], again["action"]) == ("backup", "unchanged")
    app = cli.project.load().app
    totals = app.store.read(lambda db: queue_queries.totals(db, app.name))
    assert {name: tally.done for name, tally in totals.items()} == {"backup": 3}


def test_what_is_declared_is_renamed_in_its_file_first(any_cli):
    cli = any_cli
    shop = cli.project.load(SHOP.format(task="print", schedule="old"))
    shop.work.enqueue()
    shop.app.schedules["old"].trigger()
    shop.app.drain()
    cli("off", "old")
    node = cli.project.start()
    assert "Rename it there" in cli("rename", "old", "new", code=2).err
    shop.app.close()
    shop = cli.project.load(SHOP.format(task="printing", schedule="new"))
    node.signal("SIGHUP")
    node.logged("loaded its app again")
    cli("rename", "old", "new")
    cli("rename", "print", "printing")
    [found] = cli.json("status")
    assert (found["name"], found["status"], found["next_run"]) == ("new", "OFF", None)
    assert found["last_success"] and tasks_of(cli) == ["new", "printing"]


def test_the_copies_on_hosts_and_a_poll_s_jobs_follow(cli, monkeypatch):
    monkeypatch.setenv("FUSEE_HOST", "alpha")
    cli("add", "tidy", "--every=1d", "--each-host", "--", "true")
    cli("add", "scan", "--poll", "true", "--off", "--", "true")
    drain(cli)
    cli("trigger", "tidy")
    cli("enqueue", "scan.item")
    drain(cli)
    cli("off", "tidy@alpha")
    assert "rename that instead" in cli("rename", "tidy@alpha", "x", code=2).err
    cli("rename", "tidy", "sweep")
    cli("rename", "scan", "seek")
    assert tasks_of(cli) == ["seek.item", "sweep@alpha"]
    assert cli.schedule("sweep@alpha")["status"] == "OFF"
    cli("trigger", "sweep")
    drain(cli)
    assert tasks_of(cli, "--state=done").count("sweep@alpha") == 2


def test_the_report_and_the_listings_cover_their_period_with_trouble_first(any_cli, monkeypatch):
    cli = any_cli
    shop = cli.project.load(SHOP.format(task="print", schedule="nightly"))
    for host, failures in ("alpha", [False]), ("alpha", [False, True]), ("beta", [False]):
        monkeypatch.setenv("FUSEE_HOST", host)
        shop.work.enqueue_many({"fail": fail} for fail in failures)
        shop.app.drain()
    cli("add", "idle", "--every=1d", "--any-host", "--", "true")
    hour = 3600 * 10**6

    def age(db):
        long_ago = db.now() - 30 * hour
        db.execute("UPDATE fusee_attempt SET finished = ? WHERE job = 1", long_ago)
        db.execute("UPDATE fusee_history SET finished = ? WHERE id = 1", long_ago)
        db.execute("UPDATE fusee_history SET started = finished - id * 1000000")
        # Of these 48 skips, half fall into the last day.
        row = ("default", "nightly", db.now() - 48 * hour, "overlap", db.now(), 48)
        db.insert("fusee_event", ["app", "subject", "first_at", "kind", "last_at", "times"], [row])

    shop.app.store.transact(age)
    report = cli.json("report")
    assert [(row["name"], row["trouble"]) for row in report["tasks"]] == [
        ("print", True),
        ("nightly", True),
        ("idle", False),
    ]
    printing, nightly, _ = report["tasks"]
    assert [printing[key] for key in ("runs", "failed", "retries", "hosts", "last_failure")] == [
        *(3, 1, 1, ["alpha", "beta"], 3)
    ]
    assert (printing["mean_seconds"], printing["longest_seconds"]) == (3, 4)
    assert "out of paper" in printing["reason"] and nightly["skipped"] == 24
    assert report["pruned_until"] is None and "no node is alive" in report["problems"][0]
    assert cli.json("report", "--since=2d")["tasks"][0]["runs"] == 4
    assert cli("report", "--since=1900-01-01").out.startswith(("From 1970", "From 1969"))
    assert [row["runs"] for row in cli.json("report", "--host=beta")["tasks"]] == [1]
    assert "3 runs, 1 failed, 24 skipped" in cli("report").out

    waiting = shop.work.using(delay="1d").enqueue()
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    assert [job["id"] for job in cli.json("jobs", "--since", yesterday)] == [waiting.id, 4, 3, 2]
    assert len(shop.app.jobs(since="2d")) == 5 and not cli.json("jobs", "--since=2999-01-01")
    assert cli("logs", "print", "--since=1d").out == "worked\n" * 4
    assert cli.json("changes", "--since=1h") and not cli.json("changes", "--since=2999-01-01")
    assert "how long ago" in cli("jobs", "--since=yesterday", code=2).err


def test_a_report_says_when_the_history_is_shorter_than_its_period(cli):
    shop = cli.project.load(SHOP.format(task="print", schedule="nightly"))
    shop.work.enqueue_many([{}] * 3)
    shop.app.drain()
    cli.project.drain(keep_rows=1)
    assert "may have been pruned" in cli("report").out


def test_the_report_has_a_task_whose_only_job_is_still_being_retried(any_cli):
    shop = any_cli.project.load("""
        @app.task(name="sync", retry=fusee.Fixed("1d", retries=3))
        def sync():
            raise OSError("no route")
    """)
    job = shop.sync.enqueue()
    shop.app.drain()
    [row] = any_cli.json("report")["tasks"]
    assert (row["name"], row["trouble"], row["runs"]) == ("sync", True, 0)
    assert row["reason"] == f"1 job being retried; job {job.id} failed: OSError: no route"
    assert any_cli.json("report", "--host", "other")["tasks"] == []
