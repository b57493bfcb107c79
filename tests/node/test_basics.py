"""A job's ordinary life, through a real node on each database."""

import itertools
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from support.waiting import until

import fusee


def test_arguments_and_results_arrive_typed(project):
    shop = project.load("""
        import dataclasses, datetime, decimal, enum, uuid

        class Size(enum.Enum):
            BIG = "big"

        @dataclasses.dataclass
        class Line:
            price: decimal.Decimal
            size: Size

        @app.task
        def total(lines: list[Line], when: datetime.datetime, *, key: uuid.UUID) -> Line:
            note(type(when).__name__, type(key).__name__, lines[0].size.name)
            return Line(sum(line.price for line in lines), Size.BIG)
    """)
    project.start()
    lines = [shop.Line(Decimal("1.10"), shop.Size.BIG)] * 3
    job = shop.total.enqueue(lines, datetime.now(UTC), key=uuid4())
    assert job.result("20s") == shop.Line(Decimal("3.30"), shop.Size.BIG)
    assert project.notes()[0].words == ["datetime", "UUID", "BIG"]
    assert (job.state, job.attempts, job.task) == ("done", 1, f"{project.name}.total")


def test_odd_text_arrives_intact_in_arguments_names_queues_and_keys(project):
    names = ["é😀", "a\\b\\", "\"q'", "%s ?", "null", '{"a":1}', "😀" * 64]
    values = [*names, "", "\0", "\\u0000", "\u2028\n\x1f", 2**70, {"": [None, -0.5]}]
    values += [text * count for text in '\\"😀\x01' for count in (200, 900, 20_000)]
    shop = project.load(f"""
        def echo(value):
            return [fusee.current().task, value]

        tasks = [
            app.task(name=name, queue=name, limit=2, key=lambda value: value)(echo)
            for name in {names!r}
        ]
    """)
    plain = list(zip(itertools.cycle(shop.tasks), values))
    jobs = [task.enqueue(value) for task, value in plain]
    options = {"unique_until": "started", "timeout": "1m", "expires": "1h"}
    jobs += [task.using(unique=task.name, **options).enqueue(1) for task in shop.tasks]
    project.drain(workers=2)
    sent = plain + [(task, 1) for task in shop.tasks]
    assert [job.result() for job in jobs] == [[task.name, value] for task, value in sent]


def test_every_job_of_a_large_batch_runs_once(project):
    shop = project.load("""
        @app.task
        def mark(n: int, padding: str = ""):
            note(n)
            return n * 2 if n % 100 == 0 else None
    """)
    jobs = shop.mark.enqueue_many({"n": n, "padding": "é" * 9000 * (n == 7)} for n in range(3000))
    project.drain(workers=3)
    assert sorted(note.words[0] for note in project.notes()) == list(range(3000))
    assert len(project.app.jobs(state="done")) == 3000
    assert [jobs[n].result() for n in (0, 7, 2900)] == [0, None, 5800]


def test_higher_priority_runs_first_and_then_the_oldest(project):
    shop = project.load("""
        @app.task
        def mark(name):
            note(name)
    """)
    for name, priority in [("a", 0), ("b", 5), ("c", -1), ("d", 5), ("e", 0)]:
        shop.mark.using(priority=priority).enqueue(name)
    project.drain(workers=1)
    assert [note.words[0] for note in project.notes()] == list("bdaec")


def test_a_node_serves_only_its_queues(project):
    shop = project.load("""
        @app.task(queue="mail")
        def mark(): ...
    """)
    mail, other = shop.mark.enqueue(), shop.mark.using(queue="other").enqueue()
    project.drain(queues="mail")
    assert (mail.state, other.state) == ("done", "ready")


def test_a_delayed_job_starts_at_its_time_and_not_before(project):
    shop = project.load("""
        @app.task
        def mark():
            note(fusee.current().due.timestamp())
    """)
    project.start()
    when = datetime.now(UTC) + timedelta(seconds=0.6)
    job, later = shop.mark.using(at=when).enqueue(), shop.mark.using(delay="1h").enqueue()
    job.result("20s")
    [note] = project.notes()
    assert note.words == [when.timestamp()] and note.time >= when.timestamp() - 0.001
    assert later.state == "scheduled"


def test_a_failure_is_retried_by_its_policy_and_then_kept_with_its_traceback(project):
    shop = project.load("""
        @app.task(retry=fusee.Fixed("50ms", retries=2))
        def flaky():
            print("try", fusee.current().attempt)
            raise ValueError("no \\0 luck \\ud800")

        @app.task
        def stubborn():
            raise OSError("down")
    """)
    job, patient = shop.flaky.enqueue(), shop.stubborn.enqueue()
    node = project.start()
    with pytest.raises(fusee.JobFailed, match="ValueError: no"):
        job.result("20s")
    assert [(a.outcome, a.output) for a in job.history] == [
        ("failed", b"try %d\n" % n) for n in (1, 2, 3)
    ]
    assert "in flaky" in job.error
    until(lambda: patient.state == "scheduled")  # Fibonacci: once more at once, then in 10 s
    assert patient.attempts == 2
    assert 9 < (patient.due - patient.history[-1].finished).total_seconds() < 11
    node.logged("flaky failed after")


def test_snooze_uses_no_retry_and_abort_uses_none_either(project):
    shop = project.load("""
        @app.task(retry=0)
        def naps():
            if fusee.current().attempt < 3:
                raise fusee.Snooze("20ms")
            return False

        @app.task
        def gives_up():
            raise fusee.Abort("the address is wrong")
    """)
    project.start()
    naps, gives_up = shop.naps.enqueue(), shop.gives_up.enqueue()
    assert naps.result("20s") is False and naps.attempts == 3
    with pytest.raises(fusee.JobFailed, match="the address is wrong"):
        gives_up.result("20s")
    assert gives_up.attempts == 1


def test_a_command_keeps_its_exit_code_and_both_ends_of_any_output(project):
    shop = project.load(r"""
        noisy = app.command("noisy", [sys.executable, "-c", '''if 1:
            import os, sys
            sys.stdout.buffer.write(b"head\\xff\\0" + sys.stdin.buffer.read() + b"x" * 3_000_000)
            sys.stdout.write("\\ntail " + os.environ["FUSEE_JOB_ID"])
            sys.exit(3)
        '''], retry=0)
    """)
    job = shop.noisy.enqueue(to="$(x); y")
    project.drain()
    [attempt] = job.history
    assert (job.state, attempt.exit_code) == ("failed", 3)
    assert attempt.output.startswith(b'head\xff\0{"to":"$(x); y"}x')
    assert attempt.output.endswith(b"tail %d" % job.id) and len(attempt.output) < 140_000
    assert f"exited with code 3: tail {job.id}" in job.error


def test_async_jobs_share_a_worker(project):
    shop = project.load("""
        arrived = []

        @app.task
        async def meet(n: int):
            arrived.append(n)
            while len(arrived) < 20:
                await asyncio.sleep(0.01)
            return n
    """)
    jobs = shop.meet.enqueue_many({"n": n} for n in range(20))
    project.drain(workers=1)
    assert [job.result() for job in jobs] == list(range(20))


def test_a_schedule_fires_on_its_grid_and_an_overrun_is_skipped_with_a_reason(project):
    project.load("""
        @app.schedule(every="100ms")
        def orders():
            note("start", fusee.current().due.timestamp())
            if not released("first"):
                hold("first")
            note("end")
    """)
    node = project.start()
    schedule = project.app.schedules["orders"]
    until(lambda: "still running" in (schedule.reason or ""))
    assert schedule.status == "RUNNING"
    project.release("first")
    starts = project.wait("start", count=4)
    assert node.stop() == 0
    assert all(round(note.words[1] * 1000) % 100 == 0 for note in starts)
    words = [note.words[0] for note in project.notes()]
    assert words == ["start", "end"] * (len(words) // 2)
    assert "schedule orders: skipped: job" in node.log()


def test_keys_limits_and_chains_work_together(project):
    shop = project.load("""
        @app.task(limit=1, key=lambda customer, n: customer)
        def bill(customer, n):
            note("in", customer)
            time.sleep(0.01)
            note("out", customer)
            return n

        @app.task(unique=True)
        def once(name="a"):
            note("once")

        @app.task
        def add_up():
            return sum(app.inputs())
    """)
    assert shop.once.enqueue() == shop.once.enqueue(name="a")
    flow = project.app.group([shop.bill.step(n % 2, n) for n in range(10)], then=shop.add_up.step())
    by_name = fusee.App(project.database).enqueue(shop.bill.name, [0, 50])
    project.drain(workers=4)
    assert (flow.result(), by_name.result(), len(project.notes("once"))) == (45, 50, 1)
    for customer in (0, 1):
        words = [note.words[0] for note in project.notes() if note.words[1:] == [customer]]
        assert words == ["in", "out"] * (len(words) // 2)


def test_drain_runs_jobs_in_this_process(project):
    shop = project.load("""
        @app.task
        async def double(n: int):
            print("doubling")
            return n * 2
    """)
    job = shop.double.enqueue(4)
    assert project.app.drain() == 1
    assert (job.result(), job.history[0].output) == (8, b"doubling\n")


def test_using_takes_a_limit_and_its_key(local):
    shop = local.load("""
        @app.task
        def bill(customer):
            note(customer)
            hold("go")
    """)
    limited = shop.bill.using(limit=1, key=lambda customer: customer)
    jobs = [limited.enqueue(customer) for customer in "aab"]
    local.start()
    local.wait(count=2)
    assert [job.state for job in jobs] == ["running", "blocked", "running"]
