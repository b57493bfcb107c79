"""What pages and explanations say of steps, and of the jobs that are somebody's steps."""

import pytest

from fusee.cli.main import main

APP = """
    import pydantic

    class Box(pydantic.BaseModel):
        size: int = 1

    @app.task(name="charge", secret=["card"])
    def charge(card):
        return f"charged {card}"

    @app.task(name="box")
    def box() -> Box:
        return Box()

    @app.task(name="order")
    def order():
        job = fusee.current()
        job.run("pay", [charge.step("card-9999"), box.step()])
        job.wait_for("go")

    app.command("dump", "true")
    app.command("pack", "exit 3")
    app.command("upload", "true")
    nightly = app.pipeline("nightly", ["dump", "pack", "dump", "upload"], cron="0 2 * * *")
"""


@pytest.fixture
def shop(local):
    return local.load(APP)


def test_a_step_shows_neither_its_children_s_secrets_nor_how_results_are_stored(shop, connect):
    job = shop.order.enqueue()
    shop.app.drain(signals={"go": {"by": "ada"}})
    client = connect(shop.app)
    page, record = client.get(f"/jobs/{job.id}").text, client.get(f"/api/jobs/{job.id}")
    assert "charged ***" in page and "card-9999" not in page + record.text
    assert [step["result"] for step in record.json()["steps"]] == [None, {"by": "ada"}]
    assert job.steps[0].result == ["charged card-9999", {"size": 1}]


def test_a_pipeline_s_pages_show_all_its_steps_and_nothing_else(shop, connect, monkeypatch):
    monkeypatch.setenv("FUSEE_HOST", "db7")
    job = shop.nightly.enqueue()
    shop.app.drain()
    client = connect(shop.app)
    assert client.get(f"/api/jobs/{job.id}").json()["pipeline"] == {
        "host": "db7",
        "not_begun": ["dump", "upload"],
    }
    page = client.get(f"/jobs/{job.id}").text
    assert "on db7" in page and ">upload<" in page
    for noise in "[null]", ">host<", "It printed nothing":
        assert noise not in page
    assert "dump → pack → dump → upload" in client.get("/schedule?name=nightly").text


def test_a_failed_step_points_to_the_retry_that_goes_on_after_it(shop, local, connect, capsys):
    job = shop.nightly.enqueue()
    shop.app.drain()
    failed = job.children[-1]
    assert main(["--db", local.database, "why", str(failed.id)]) == 0
    for said in capsys.readouterr().out, connect(shop.app).get(f"/jobs/{failed.id}").text:
        assert f"retry {job.id}" in said and f"retry {failed.id}" not in said
