"""Runs the examples of the docs as they are printed."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from starlette.testclient import TestClient
from support.tools import need
from support.waiting import until

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)[1]


@pytest.fixture
def url(local, serve):
    local.load(example("http-api.md", "python"))
    return serve(local).rstrip("/")


def test_the_curl_example_follows_its_job_to_the_end(local, url):
    need("curl")
    local.start(workers=1)
    command, env = [need("sh"), "-c", example("http-api.md", "sh")], local.env(FUSEE_URL=url)
    for _ in range(2):
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
        job = json.loads(done.stdout.splitlines()[-1])
        assert (job["id"], job["result"]) == (1, {"file": "export.csv"})
        assert job["progress"] == {"done": 3, "total": 3}


def test_the_php_page_shows_progress_and_then_the_result(local, url):
    (local.folder / "index.php").write_text(example("http-api.md", "php"), "utf-8")
    command = [need("php"), "-d", f"session.save_path={local.folder}", "-S", "127.0.0.1:0"]
    php = local.spawn(command, {"FUSEE_URL": url})
    php.logged("started")
    page = re.search(r"http://[0-9.:]+", php.log())[0]
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
        key = re.search(r'value="(\w+)"', browser.get(page).text)[1]
        for _ in range(2):
            assert "<progress" in browser.post(page, data={"key": key}).text
        local.start(workers=1)
        until(lambda: "<p>export.csv</p>" in browser.get(page).text, 60)
    assert len(local.app.jobs()) == 1


def test_the_dashboard_mounts_in_fastapi(local, tokens):
    names = {"app": local.load().app}
    exec(example("dashboard.md", "python"), names)
    page = TestClient(names["site"], "https://example.com").get(f"/jobs/?token={tokens['read']}")
    assert page.url == "https://example.com/jobs/" and "Throughput" in page.text
