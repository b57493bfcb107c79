"""The layout checks of `make lint` find what they are meant to, and making an App stays cheap."""

import subprocess
import sys

import pytest
from support import layout


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


@pytest.mark.parametrize(
    "way_back",
    [
        "import shop.first",
        "def later():\n    from shop import first",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from shop.first import Name",
    ],
)
def test_a_circle_is_found_wherever_its_import_stands(tmp_path, monkeypatch, way_back):
    monkeypatch.syspath_prepend(tmp_path)
    files = {"__init__.py": "", "first.py": "import shop.second", "second.py": ""}
    write(tmp_path / "shop", files)
    assert layout.import_circles("shop") == []
    write(tmp_path / "shop", {"second.py": way_back})
    [problem] = layout.import_circles("shop")
    assert "shop.first -> shop.second" in problem


@pytest.mark.parametrize(
    "code",
    [
        'db.execute("INSERT INTO fusee_history (id) VALUES (1)")',
        'db.execute("UPDATE " f"fusee_job SET state = {state}")',
        'db.send(f"DELETE FROM {table} WHERE id = 1")',
        'session.insert("fusee_job", columns, rows)',
        'db.copy("fusee_event", "fusee_history", columns, rows, {})',
        "change.db.update(table, columns, rows)",
    ],
)
def test_only_the_owner_of_jobs_may_write_them(tmp_path, code):
    write(tmp_path, {"store/jobs/moves.py": code, "node/turns.py": code})
    [problem] = layout.misplaced_writes(tmp_path)
    assert problem.startswith("node/turns.py:1 writes")


def test_queries_may_read_any_table_and_write_none(tmp_path):
    writes = 'db.execute("DELETE FROM fusee_event")'
    reads = 'db.query(f"SELECT id FROM fusee_job FOR UPDATE {wait}")'
    write(tmp_path, {"store/nodes.py": writes, "store/queries/events.py": f"{reads}\n{writes}"})
    [problem] = layout.misplaced_writes(tmp_path)
    assert problem.startswith("store/queries/events.py:2 writes fusee_event")


def test_making_an_app_imports_no_store_node_or_json_library():
    code = "import sys, fusee; fusee.App('jobs.db'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = (
        "fusee.store",
        "fusee.node",
        "fusee.worker",
        "fusee.api.machinery",
        "msgspec",
        "pydantic",
        "asyncpg",
        "opentelemetry",
        "sentry_sdk",
        "structlog",
    )
    assert [name for name in loaded if name.startswith(heavy)] == []
