"""Runs the examples in docs/operating.md and docs/monitoring.md."""

import os
import re
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")


def follow(cli, page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    python, shell = (
        "".join(re.findall(rf"```{x}\n(.*?)```", text, re.S)) for x in ("python", "sh")
    )
    (cli.folder / "shop.py").write_text(python)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    return text, cli.run("sh", "-ec", shell, env={"PATH": path})


def test_the_examples_of_running_a_node_work(cli):
    _, said = follow(cli, "operating.md")
    assert "has loaded the new code" in said and "has stopped" in said and "www-data" in said
    assert '"event": "ready"' in (cli.folder / "logs" / "fusee.log").read_text()
    assert (cli.folder / "shop-copy.db").exists()


def test_the_examples_of_monitoring_work_and_every_metric_is_listed(cli):
    text, said = follow(cli, "monitoring.md")
    assert "[Fusee] a test alert" in said and "look into it" in said
    served = re.findall(r"# TYPE (\w+)", (cli.folder / "fusee.prom").read_text())
    assert set(served) == set(re.findall(r"\| `(fusee_\w+)`", text))
