"""A pipeline as a schedule, over several hosts."""

from fusee.model.jobs import outcome as kinds


def advance(node):
    """Lets the node's pipelines go on, and returns the steps that it has claimed."""
    steps = []
    while claims := node.claim():
        steps += [claim for claim in claims if claim.parent]
        node.end([claim for claim in claims if not claim.parent], kinds.GO_ON)
    return steps


def declare(app, **options):
    app.command("dump", "true")
    app.command("pack", "true", hosts="disk")
    app.command("tidy", "true")
    app.pipeline("nightly", ["dump", "pack"], always="tidy", every="1h", **options)


def test_all_steps_run_on_one_host_that_suits_them_and_so_does_a_retry(site):
    declare(site.app)
    web, one, two = site.start("web"), site.start("db1", "disk"), site.start("db2", "disk")
    site.advance("1h")
    assert advance(web) == []
    dump = advance(one) or advance(two)
    own, other = (one, two) if site.app.job(dump[0].id).host == "db1" else (two, one)
    assert site.status()["nightly"] == "RUNNING"
    assert "has been at its step dump" in site("why", dump[0].parent)
    site.advance("1h")  # This time is skipped.
    for kind in kinds.DONE, kinds.FAILED, kinds.DONE:
        own.end(dump, kind)
        dump = advance(own)
        assert advance(other) == advance(web) == []
    assert site.status()["nightly"] == "ERROR"
    [run] = site.app.jobs(task="nightly")
    run.retry()
    assert advance(other) == advance(web) == []
    assert [claim.task for claim in advance(own)] == ["pack"]


def test_a_run_fails_if_no_host_suits_all_its_steps(one_site):
    declare(one_site.app)
    web = one_site.start("web")
    one_site.advance("1h")
    assert advance(web) == []
    assert "pack needs disk" in one_site.status("reason")["nightly"]


def test_stop_at_ends_a_run_after_its_always(site):
    declare(site.app, stop_at="01:30", each_host=True)
    node = site.start("db1", "disk")
    site.advance("1h")
    dump = advance(node)
    site.advance("31m")
    assert advance(node) == [] and list(node.turns.knowledge.stops) == [dump[0].id]
    node.end(dump, kinds.CANCELLED)
    tidy = advance(node)
    assert [claim.task for claim in tidy] == ["tidy"]
    node.end(tidy)
    advance(node)
    run = site.app.job(dump[0].parent)
    assert run.state == "cancelled" and "stop_at" in run.error


def test_a_run_whose_node_dies_between_steps_loses_nothing(site):
    declare(site.app)
    node = site.start("db1", "disk")
    site.advance("1h")
    node.end(advance(node))
    [run] = node.claim()
    node.end([run], kinds.LOST)
    assert [claim.task for claim in advance(node)] == ["pack"]
    assert site.app.job(run.id).attempts == 1


def test_a_run_may_end_earlier_on_the_clock_than_it_began(one_site):
    declare(one_site.app)
    node = one_site.start("db1", "disk")
    run = one_site.app.schedules["nightly"].trigger()
    steps = advance(node)
    one_site.app.store.advance_clock(-600_000_000)
    while steps:
        node.end(steps)
        steps = advance(node)
    assert run.state == "done"
