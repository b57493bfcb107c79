"""A deploy on one node may be committed between another's look at the database and its turn."""

from contextlib import closing

import fusee


def test_a_job_that_ends_by_the_old_options_lets_the_next_in_its_order_start(site):
    work = site.app.task(name="work")(lambda: None)
    old = site.start("web1")
    work.enqueue()
    first = old.claim()
    before_the_deploy = old.turns.look()
    with closing(fusee.App(site.app.store.address)) as release:
        ordered = release.task(name="work", ordered=True)(lambda: None)
        new = site.start("web2", app=release)
        second = ordered.enqueue()
        assert (new.work(), second.state) == ([], "blocked")
        old.end(first)
        old.claim_after(before_the_deploy)
        assert old.work() == ["work"]
