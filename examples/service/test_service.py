"""The jobs run in the test's own event loop, where its mocks and its engine are."""

import json
import os
import tempfile
from unittest.mock import AsyncMock, call

import pytest

# Not the sandbox, which would keep the jobs out of the transactions that these tests are about.
folder = tempfile.TemporaryDirectory()
os.environ["DATABASE_URL"] = os.environ.get(
    "TEST_DATABASE_URL", f"sqlite+aiosqlite:///{folder.name}/test.db"
)
os.environ["SPANS_FILE"] = f"{folder.name}/spans.jsonl"

import httpx  # noqa: E402
import jobs  # noqa: E402
import tracing  # noqa: E402
from api import api  # noqa: E402
from models import Base, Synced, engine  # noqa: E402

pytestmark = pytest.mark.anyio
ADA = {"email": "ada@example.com", "phone": "555", "crm_pin": "7731"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def crm(monkeypatch):
    monkeypatch.setattr(jobs, "send_to_crm", mock := AsyncMock())
    return mock


@pytest.fixture
async def client(crm):
    transport = httpx.ASGITransport(api)
    async with api.router.lifespan_context(api):
        async with httpx.AsyncClient(transport=transport, base_url="http://service") as made:
            yield made
        await jobs.app.adrain()
        async with engine.begin() as connection:
            await connection.run_sync(Base.metadata.drop_all)


async def test_a_sign_up_reaches_the_crm_and_is_welcomed_in_one_trace(client, crm):
    customer = (await client.post("/customers", json=ADA)).json()["id"]
    assert await jobs.app.adrain() == 2
    assert crm.mock_calls == [call(customer, {"email": ADA["email"], "pin": "7731"})]
    assert jobs.app.jobs(task=jobs.welcome)[0].result() == "Welcome, ada@example.com"

    with open(tracing.FILE, encoding="utf-8") as file:
        traces = {span["name"]: span["context"]["trace_id"] for span in map(json.loads, file)}
    assert traces["POST /customers"] == traces["process jobs.welcome"]


async def test_a_patch_sends_only_what_it_was_given(client, crm):
    customer = (await client.post("/customers", json=ADA)).json()["id"]
    answer = await client.patch(f"/customers/{customer}", json={"city": None})
    await jobs.app.adrain()
    assert call(customer, {"city": None}) in crm.mock_calls
    assert await jobs.app.job(answer.json()["job"]) == Synced(fields=["city"])


async def test_a_request_that_fails_leaves_no_job(client):
    assert (await client.patch("/customers/99", json={"city": "Oslo"})).status_code == 404
    assert await jobs.app.adrain() == 0
