"""Runs the examples in docs/operating.md and docs/monitoring.md."""

import os
import re

import pytest
from support import manual

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")


def follow(cli, page):
    python, shell = ("".join(manual.examples(page, language)) for language in ("python", "sh"))
    (cli.folder / "shop.py").write_text(python)
    env = {"PATH": manual.path_with_fusee(), "GROUP": str(os.getgid())}
    return cli.run("sh", "-ec", shell, env=env)


def test_the_examples_of_running_a_node_work(cli):
    said = follow(cli, "operating.md")
    assert "has loaded the new code" in said and "has stopped" in said and "www-data" in said
    assert '"event": "ready"' in (cli.folder / "logs" / "fusee.log").read_text()
    assert (cli.folder / "shop-copy.db").exists()


def test_the_examples_of_monitoring_work_and_every_metric_is_listed(cli):
    said = follow(cli, "monitoring.md")
    assert "[Fusee] a test alert" in said and "look into it" in said
    served = re.findall(r"# TYPE (\w+)", (cli.folder / "fusee.prom").read_text())
    assert set(served) == set(re.findall(r"\| `(fusee_\w+)`", manual.page("monitoring.md")))
