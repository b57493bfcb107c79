"""One search serves the command line, the API and the pages, and finds what a page shows."""

import json
import re

import pytest

import fusee
from fusee.admin.listings import browsing
from fusee.admin.operations import switches
from fusee.cli.main import main
from fusee.store.queries import job_lists, job_search


@pytest.fixture
def shop(project):
    return project.load("""
        @app.task(name="send", retry=0, secret=["card"])
        def send(**given):
            assert "error" not in given, given["error"]
            return given.get("answer")
    """)


@pytest.fixture
def find(shop, project, connect, capsys, monkeypatch):
    """The ids that all four ways agree on."""
    monkeypatch.setattr(job_lists, "_FIRST_CANDIDATES", 2)
    client = connect(shop.app)

    def ids(**wanted):
        [(name, value)] = wanted.items()
        by_api = [job["id"] for job in client.get("/api/jobs", params=wanted).json()]
        page = client.get("/jobs", params=wanted).text
        assert page.count('<tr id="job-') == len(by_api)
        flag = "--search" if name == "q" else f"--{name}"
        assert main(["--db", project.database, "jobs", "--json", f"{flag}={value}"]) == 0
        assert [job["id"] for job in json.loads(capsys.readouterr().out)] == by_api
        in_python = shop.app.jobs(**{flag.removeprefix("--"): value})
        assert [job.id for job in in_python] == by_api
        return sorted(by_api)

    return ids


def test_it_finds_what_a_page_shows_and_nothing_that_is_hidden(shop, project, find):
    order = shop.send.enqueue(order=7, lines=[1, 2]).id
    long = shop.send.enqueue(note="x" * 700, ref="INV-42").id
    zola = shop.send.enqueue(name="Émile Zola", city="Москва").id
    secret = shop.send.enqueue(card="4111", password="hunter2", url="ftp://me:opensesame@host").id
    answered = shop.send.enqueue(answer="Forty").id
    shop.app.drain()
    switches.add(shop.app.store, "backup", {"command": "KEY=abracadabra echo pg_dump_marker"})
    backup = shop.app.enqueue("backup").id
    from_php = r"""INSERT INTO fusee_job (task, args) VALUES ('send', ?)"""
    shop.app.store.transact(lambda db: db.execute(from_php, r'{"path":"\/srv\/\u00d8st"}'))

    assert find(q='"order": 7') == find(q='"lines": [\n    1,\n    2\n  ]') == [order]
    assert find(q="inv-42") == [long]
    assert find(q="Zola ") == find(q="émile") == find(q="E\u0301MILE") == [zola]
    assert find(q="москва") == [zola]
    assert find(q="pg_dump_marker") == [backup]
    assert find(q="forty") == [answered]
    assert find(q="/srv/øst") == [backup + 1]
    assert find(q='"card": "***"') == [secret]
    for hidden in "4111", "hunter2", "opensesame", "abracadabra":
        assert find(q=hidden) == []


def test_where_a_search_goes_on_does_not_depend_on_a_secret(shop, connect, monkeypatch):
    monkeypatch.setattr(job_search, "WINDOW", 12)
    monkeypatch.setattr(browsing, "_SEARCH_SECONDS", 0)
    shop.send.enqueue_many({"card": "4111"} for _ in range(9))
    client = connect(shop.app)
    right, wrong = (client.get(f"/api/jobs?limit=1&q={guess}") for guess in (4111, 4112))
    assert right.json() == wrong.json() == []
    assert right.headers["link"].replace("4111", "4112") == wrong.headers["link"]


def test_jobs_are_found_by_the_cause_of_their_error(shop, find):
    errors = ["no order 17 for ada@example.test", "no order 9 for bo@example.test"]
    errors += ["HTTP 500 for order 17", "HTTP 404 for order 17", "HTTP 404 for order 18"]
    jobs = [shop.send.enqueue(error=error).id for error in errors]
    shop.app.drain()
    assert (find(like=jobs[0]), find(like=jobs[2]), find(like=jobs[4])) == (
        jobs[:2],
        jobs[2:3],
        jobs[3:],
    )


def test_schedules_are_found_by_name_description_and_command(shop, connect):
    options = {"command": ["pg_dump", "shop"], "every": "1h", "description": "Für die Prüfer"}
    switches.add(shop.app.store, "Sicherung-Ä", options)
    switches.add(shop.app.store, "other", {"command": "true", "every": "1h"})
    client = connect(shop.app)
    for text in "sicherung-ä ", "PRÜFER", "pg_dump shop":
        assert [one["name"] for one in client.get(f"/api/schedules?q={text}").json()] == [
            "Sicherung-Ä"
        ]
    assert client.get("/api/schedules?q=every").json() == []


@pytest.mark.databases("sqlite")
def test_the_page_s_bulk_form_keeps_every_filter_of_its_list(shop, connect):
    shop.send.enqueue()
    page = connect(shop.app).get("/jobs?state=ready&since=1h").text
    [form] = re.findall(r'(?s)<form[^>]*action="/confirm".*?</form>', page)
    assert 'name="since" value="1h"' in form


def test_a_change_from_python_takes_the_same_filters(shop):
    kept, meant = shop.send.enqueue(to="ada"), shop.send.enqueue(to="ben")
    for slip in {"serach": "ben"}, {"search": ""}, {"search": 7}:
        with pytest.raises(fusee.UsageError, match="search"):
            shop.app.cancel_jobs(task="send", **slip)
    assert shop.app.cancel_jobs(search="ben", since="1h") == 1
    assert (kept.state, meant.state) == ("ready", "cancelled")
    assert shop.app.retry_jobs("cancelled", search="ada") == 0
