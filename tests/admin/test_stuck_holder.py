"""An operator can see what a schedule is skipped for, and end it."""

import json
import re
import sys

from support.waiting import until

from fusee.cli.main import main


def test_status_names_the_holder_and_its_age_and_one_command_ends_it(local, capfd):
    def fusee(*words):
        capfd.readouterr()
        assert main(["--db", local.database, *words]) == 0
        return capfd.readouterr().out

    def reason():
        return json.loads(fusee("status", "--json"))[0]["reason"] or ""

    fusee(
        "add",
        "import",
        "--every",
        "200ms",
        "--",
        sys.executable,
        "-c",
        "__import__('time').sleep(99)",
    )
    app = local.load().app
    local.start()
    [holder] = until(lambda: app.jobs(state="running"))
    until(lambda: "skipped" in reason(), what="a skip")
    assert re.search(rf"job {holder.id}\b.* \d[\d.]*m?s", reason())
    assert f"cancel {holder.id}`" in fusee("why", "import")

    fusee("cancel", str(holder.id))
    until(lambda: holder.state == "cancelled" and app.jobs(state="running"))
