"""No disk space, no more processes, no more file descriptors."""

import contextlib
import subprocess
import sys

import pytest
from support.disks import SmallDisk, isolated
from support.waiting import until

from fusee.errors import DatabaseUnavailable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs tmpfs and prlimit")


@isolated
def test_on_a_full_disk_a_node_waits_and_a_producer_is_refused(site_at):
    with SmallDisk(8) as disk:
        site = site_at(disk.path / "store.db")
        project, node = site.project, site.node()
        running = site.shop.slow.enqueue("a")
        project.wait("start")
        disk.fill()
        accepted = []
        with pytest.raises(DatabaseUnavailable, match="free disk space"):
            for number in range(1000):  # the last page of its log may have some room
                accepted.append(site.shop.mark.enqueue(number))
        project.release("a")
        node.logged("waiting for the database")
        late = site.node(ready=False)
        until(lambda: "space" in late.log(), what="a starting node to name the cause")
        disk.free()
        for job in [running, *accepted, site.shop.mark.enqueue(len(accepted))]:
            job.result(30)
        assert site.ran() == list(range(len(accepted) + 1))
        assert len(project.notes("start")) == 1
        assert "Traceback" not in node.log() + late.log()


@contextlib.contextmanager
def limit(site, processes, name, value):
    """Lowers a soft limit of running processes, as their own user."""
    import resource

    inherited = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[0]

    def set_to(process, soft):
        soft = "unlimited" if soft < 0 else soft
        command = [*site.prefix, "prlimit", f"--pid={process.pid}", f"--{name}={soft}:"]
        assert subprocess.run(command).returncode == 0 or not process.is_running()

    for process in processes:
        set_to(process, value)
    yield
    for process in processes:
        set_to(process, inherited)


@pytest.mark.parametrize(
    ("name", "victim"),
    [("nproc", "fusee"), ("nofile", " run"), ("nofile", "keeper"), ("nofile", "fork server")],
)
def test_a_node_that_can_start_nothing_waits_and_charges_no_job(site, name, victim):
    site.project.app.jobs()
    site.become_plain_user()
    project, node = site.project, site.node()
    first = site.shop.slow.enqueue("a")  # takes the one worker that is kept warm
    project.wait("start")
    titles = node.survey(lambda process: " ".join(process.cmdline()))
    victims = list(titles)[:1] if victim == " run" else [p for p in titles if victim in titles[p]]
    with limit(site, victims, name, 1 if name == "nproc" else 4):
        jobs = [site.shop.slow.enqueue(n) for n in "bcd"] + [project.app.enqueue("echo")]
        node.logged("could not start", times=2)
    for job in "abcd":
        project.release(job)
    for job in [first, *jobs]:
        job.result(60)
    assert sorted(note.words[1] for note in project.notes("start")) == list("abcd")
    assert node.stop() == 0
    assert "Traceback" not in node.log()
    assert "crash" not in node.log()


def test_a_node_that_cannot_start_its_keeper_says_so(site):
    site.shop.mark.enqueue("kept")
    site.become_plain_user()
    site.prefix += ["prlimit", "--nproc=1"]
    site.assert_ends(site.node(ready=False), "Resource temporarily unavailable")
    assert [job.state for job in site.project.app.jobs()] == ["ready"]


@pytest.mark.parametrize("descriptors", [8, 14])
def test_a_node_with_too_few_descriptors_says_so(site, descriptors):
    site.shop.mark.enqueue("kept")
    site.prefix = ["prlimit", f"--nofile={descriptors}"]
    node = site.node(ready=False)
    until(lambda: "open files" in node.log() or node.process.poll(), what="the cause")
    assert "open files" in node.log()
    assert "Traceback" not in node.log()


@pytest.mark.databases("sqlite", "postgres", "mysql")
@pytest.mark.parametrize("spare", [0, 2])
def test_a_producer_with_too_few_descriptors_is_refused_and_recovers(project, spare):
    project.load("@app.task\ndef mark(name): pass").mark.enqueue("first")
    code = f"""if True:
        import contextlib, os, resource, fusee.errors, {project.name} as shop
        shop.mark.enqueue("second")
        shop.app.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        held = []
        with contextlib.suppress(OSError):
            while True:
                held.append(os.dup(0))
        for _ in range({spare}):
            os.close(held.pop())
        try:
            shop.mark.enqueue("short")
        except fusee.errors.DatabaseUnavailable as error:
            print(error)
        for fd in held:
            os.close(fd)
        shop.mark.enqueue("last")
    """
    producer = project.spawn([sys.executable, "-c", code])
    assert producer.wait() == 0, producer.log()
    refused = "open files" in producer.log() or "cannot be reached" in producer.log()
    assert refused or spare
    assert len(project.app.jobs()) == 4 - refused
