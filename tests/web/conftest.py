"""A dashboard in this process, and a real `fusee web`."""

import re
import sys

import pytest
from starlette.testclient import TestClient

from fusee.web import dashboard

TOKENS = {
    "FUSEE_WEB_TOKEN": "admin-token-0123456789",
    "FUSEE_WEB_READ_TOKEN": "read-token-0123456789",
    "FUSEE_WEB_ENQUEUE_TOKEN": "enqueue-token-0123456789",
}


@pytest.fixture(autouse=True)
def tokens(monkeypatch):
    for variable, token in TOKENS.items():
        monkeypatch.setenv(variable, token)
    return dict(zip(("admin", "read", "enqueue"), TOKENS.values(), strict=True))


@pytest.fixture
def connect(tokens):
    """A client with one role's token, or with none."""

    def client(app, role="admin", **options):
        headers = {"authorization": f"Bearer {tokens[role]}"} if role else {}
        site = dashboard(app, **options)
        return TestClient(site, "http://localhost", headers=headers, follow_redirects=False)

    return client


@pytest.fixture
def serve():
    """Starts `fusee web` for a project, and gives the link that it prints."""

    def start(project, *options, env=None):
        project.app.store.read(lambda db: db.now())
        command = [sys.executable, "-m", "fusee", "-A", str(project.file), "web", "0", *options]
        server = project.spawn(command, env)
        server.logged("The dashboard is at", timeout=60)
        return re.search(r"http://\S+", server.log())[0]

    return start
