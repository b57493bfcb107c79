"""What a job's subprocesses and C code print is kept with that job."""

import os
import textwrap

import pytest
from support.project import alive
from support.waiting import until

posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs a POSIX shell and C library")

HELPERS = """
import ctypes, multiprocessing

libc = ctypes.PyDLL(None)  # It keeps the interpreter's lock during a call.

def start_processes(name):
    print(name, "print")
    subprocess.run(["echo", name, "subprocess"])
    subprocess.run(f"echo {name} stderr > /dev/stderr", shell=True, stdout=sys.stdout)
    assert os.system(f"echo {name} system; exit 3") == 3 << 8
    os.waitpid(os.posix_spawnp("echo", ["echo", name, "spawn"], os.environ), 0)
    child = multiprocessing.get_context("fork").Process(target=print, args=[name, "fork"])
    child.start()
    child.join()
    assert subprocess.check_output(["echo", "own"]) == b"own\\n"
    print(name, "last")
"""
WAYS = ("print", "subprocess", "stderr", "system", "spawn", "fork", "last")


def lines_of(name):
    return "".join(f"{name} {way}\n" for way in WAYS).encode()


def load(project, source):
    return project.load(HELPERS + textwrap.dedent(source))


def test_a_subprocess_s_output_stands_between_the_job_s_own_lines(local):
    shop = local.load("""
        def talk(token):
            print("one")
            subprocess.run([sys.executable, "-S", "-c", f"print('two', {token!r})"])
            print("three")

        plain = app.task(name="plain")(talk)
        threaded = app.task(name="threaded", threaded=True)(talk)
    """)
    jobs = [shop.plain.enqueue(token="hunter2"), shop.threaded.enqueue(token="hunter2")]
    local.drain(workers=1)
    for job in jobs:
        assert job.history[0].output.split() == [b"one", b"two", b"***", b"three"]


@posix_only
def test_a_plain_job_s_output_is_whole_in_order_and_its_own(local):
    shop = load(
        local,
        """
        @app.task(retry=0)
        def processes():
            start_processes("plain")

        @app.task
        def quick(number):
            if number % 7 == 0:
                os.write(2, b"%d\\n" % number)
            elif number % 7 == 1:
                libc.printf(b"%d", number)

        @app.task
        def flood():
            libc.puts(b"x" * 1_000_000)

        @app.task(secret=["card"])
        def pay(card):
            os.write(1, card[:2].encode())
            time.sleep(0.05)
            os.write(1, f"{card[2:]} 4".encode())

        @app.task(retry=0, at_most_once=True)
        def crash():
            libc.puts(b"last words")
            ctypes.string_at(0)
    """,
    )
    quick = shop.quick.enqueue_many({"number": number} for number in range(300))
    processes, flood, pay = shop.processes.enqueue(), shop.flood.enqueue(), shop.pay.enqueue("4111")
    crash = shop.crash.enqueue()
    node = local.drain(workers=1)
    assert processes.history[0].output == lines_of("plain")
    assert node.log().count("plain subprocess") == node.log().count("plain print") == 1
    for number, job in enumerate(quick):
        assert job.history[0].output == {0: b"%d\n", 1: b"%d"}.get(number % 7, b"").replace(
            b"%d", b"%d" % number
        )
    assert b"[... 868,929 bytes left out ...]" in flood.history[0].output
    assert pay.history[0].output == b"*** 4"
    assert crash.history[0].output.startswith(b"last words\nFatal Python error: Segmentation")


def test_c_output_beside_other_jobs_is_kept_with_each_and_without_their_secrets(local):
    shop = local.load("""
        @app.task(threaded=True)
        def talk(token):
            note(token)
            hold("go")
            if token == "hunter2":
                os.write(2, b"x" * 100_000 + b"warning about hunter2\\n")
                note("written")
            hold("end")
            print("own")
    """)
    jobs = [shop.talk.enqueue(token) for token in ("hunter2", "swordfish")]
    node = local.start(workers=1)
    local.wait(count=2)
    local.release("go")
    local.wait(count=3)
    local.release("end")
    for job in jobs:
        job.result("20s")
        own, heading, shared = job.history[0].output.splitlines()
        assert (own, b"another job" in heading) == (b"own", True)
        assert shared.endswith(b"xwarning about ***")
        assert len(shared) < 10_000
    assert "about hunter2" not in node.log()


@posix_only
def test_jobs_that_share_a_worker_each_keep_their_own_processes_output(local):
    shop = load(
        local,
        """
        @app.task(threaded=True, retry=0)
        def threaded(name):
            note(name)
            hold("go")
            start_processes(name)

        @app.task(retry=0)
        async def awaits():
            note("async")
            await (await asyncio.create_subprocess_exec("echo", "async")).wait()
            subprocess.run(["head", "-c", "100000", "/dev/zero"])

        @app.task(threaded=True)
        def alone():
            libc.puts(b"from C")

        @app.task(threaded=True)
        def leaves_a_daemon():
            script = "until [ -e released-end ]; do sleep 0.02; done; echo late; touch survived"
            return os.getpid(), subprocess.Popen(script, shell=True, start_new_session=True).pid
    """,
    )
    first, second, awaits = *map(shop.threaded.enqueue, "ab"), shop.awaits.enqueue()
    local.start(workers=1, max_jobs=5)
    local.wait(count=3)
    awaits.result("20s")
    local.release("go")
    for job, name in (first, "a"), (second, "b"):
        job.result("20s")
        assert job.history[0].output == lines_of(name)
    assert awaits.history[0].output == b"async\n" + bytes(100_000)
    (alone := shop.alone.enqueue()).result("20s")
    assert alone.history[0].output == b"from C\n"
    worker, _ = shop.leaves_a_daemon.enqueue().result("20s")
    until(lambda: not alive(worker), what="the worker to be replaced")
    local.release("end")
    until((local.folder / "survived").exists, what="the daemon to print and go on")
