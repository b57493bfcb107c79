"""What a job logs keeps its facts in the node's log, and gains its job."""

import json

import pytest

import fusee

TASK = """
    import logging, structlog
    {setup}

    @app.task(name="bill")
    def bill(token):
        log = logging.getLogger("billing")
        log.warning("rate table is %s", "old", extra={{"days": 9, "job": "x", "password": "pw"}})
        try:
            raise KeyError(token)
        except KeyError:
            log.exception("lookup failed")
        structlog.get_logger().bind(order=7).error("declined", name="Ada")
        print("one", "\\ntwo")
"""
SETUPS = {
    "nothing": "",
    "own handler": """logging.basicConfig(format="%(fusee_task)s says %(message)s"); \
structlog.configure([structlog.processors.add_log_level, structlog.processors.JSONRenderer()])""",
    "structlog on logging": """logging.basicConfig(format="%(message)s"); structlog.configure(\
[structlog.processors.JSONRenderer()], logger_factory=structlog.stdlib.LoggerFactory())""",
}
JOB = {"job": 1, "task": "bill", "attempt": 1}


def run(project, setup, **settings):
    """The app is not imported here, where it would configure the tests' own logging."""
    project.write(TASK.format(setup=SETUPS[setup]))
    app = fusee.App(project.database)
    job = app.enqueue("bill", ["tk-9020"])
    log, output = project.drain(**settings).log(), job.history[0].output.decode()
    app.close()
    assert "tk-9020" not in log + output
    return log, output


@pytest.mark.parametrize("setup", SETUPS)
def test_a_json_log(local, setup):
    log, output = run(local, setup, log_format="json")
    records = {record["message"]: record for record in map(json.loads, log.splitlines())}
    assert log.count("rate table is old") == output.count("rate table is old") == 1
    old = {"level": "warning", "logger": "billing", "days": 9, "extra_job": "x", "password": "***"}
    assert records["rate table is old"].items() >= (JOB | old).items()
    assert records["lookup failed"]["traceback"].endswith("KeyError: '***'")
    declined = {"level": "error", "event": "log", "order": 7, "name": "Ada"}
    assert records["declined"].items() >= (JOB | declined).items()
    assert not any(name.startswith("extra_") for name in records["declined"])
    for printed in "one ", "two":
        assert records[printed].items() >= (JOB | {"event": "output"}).items()


def test_a_text_log(local):
    log, output = run(local, "nothing")
    line = "WARNING billing: rate table is old days=9 job='x' password='***'"
    assert f"{line} [job=1 task=bill attempt=1]\n" in log and f"{line}\n" in output
    assert "ERROR billing: lookup failed [job=1 task=bill attempt=1]\nTraceback" in log
    assert "ERROR structlog: declined order=7 name='Ada' [job=1 " in log


def test_a_text_log_keeps_the_app_s_own_formats(local):
    log, _ = run(local, "own handler")
    assert "bill says rate table is old [job=1 task=bill attempt=1]\n" in log
    [declined] = [json.loads(line) for line in log.splitlines() if "declined" in line]
    assert declined.items() >= JOB.items()
