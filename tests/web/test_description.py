"""The API against its own OpenAPI description, with generated requests."""

import subprocess
import sys

import pytest

from fusee.admin.operations import switches


@pytest.mark.long
def test_schemathesis_finds_no_server_error_and_no_answer_off_the_description(local, serve, tokens):
    shop = local.load("""
        @app.task(name="0")
        def anything(*args, **kwargs): pass
    """)
    shop.anything.enqueue()
    shop.app.drain()
    switches.add(shop.app.store, "tick", {"command": "true", "every": "1h"})
    base = serve(local).rstrip("/")
    # Most generated names would only ever meet a 404.
    (local.folder / "schemathesis.toml").write_text('[parameters]\n"path.name" = "tick"\n')
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{base}/api/openapi.json"),
        *("--header", f"Authorization: Bearer {tokens['admin']}", "--exclude-method", "DELETE"),
        *("--checks", "not_a_server_error,status_code_conformance,response_schema_conformance"),
        *("--phases", "examples,fuzzing", "--seed", "1", "--max-examples", "12"),
        *("--suppress-health-check", "all", "--request-timeout", "60"),
    ]
    done = subprocess.run(command, cwd=local.folder, capture_output=True, text=True)
    assert done.returncode == 0 and "passed" in done.stdout, done.stdout + done.stderr
