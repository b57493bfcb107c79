"""What can be run of examples/container without a container engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import yaml
from support.manual import ROOT, path_with_fusee
from support.tools import need, unavailable
from support.waiting import until

import fusee
from fusee.model.declarations.tasks import JobRules
from fusee.node.settings import Settings
from fusee.timing.durations import seconds

EXAMPLE = ROOT / "examples" / "container"
DOCKERFILE = (EXAMPLE / "Dockerfile").read_text()
DEPLOYMENT = yaml.safe_load((EXAMPLE / "kubernetes.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]
[CONTAINER] = POD["spec"]["containers"]
LAST_WRITE = 10


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


COMMAND = json.loads(*instructions("CMD"))
IMAGE_ENV = dict(line.split("=") for line in instructions("ENV"))


def test_the_image_copies_files_that_exist_and_are_in_its_build_context():
    ignore_file = (EXAMPLE / "Dockerfile.dockerignore").read_text().split()
    for line in instructions("COPY"):
        *sources, _ = line.split()
        for source in sources:
            assert (ROOT / source).exists() and f"!{source}" in ignore_file


def test_the_manifest_agrees_with_the_image_and_with_the_node():
    assert DEPLOYMENT["spec"]["selector"]["matchLabels"] == POD["metadata"]["labels"]
    assert "command" not in CONTAINER and "args" not in CONTAINER
    [user] = instructions("USER")
    assert int(user) > 0  # runAsNonRoot refuses root, and a user that is given by name.
    [mount], [volume] = CONTAINER["volumeMounts"], POD["spec"]["volumes"]
    assert mount["name"] == volume["name"]
    assert all(path.startswith(f"{mount['mountPath']}/") for path in IMAGE_ENV.values())

    shutdown_timeout = seconds(COMMAND[COMMAND.index("--shutdown-timeout") + 1], "it")
    longest_stop = shutdown_timeout + JobRules().grace + LAST_WRITE
    assert POD["spec"]["terminationGracePeriodSeconds"] > longest_stop
    liveness = CONTAINER["livenessProbe"]
    tolerated_outage = liveness["periodSeconds"] * (liveness["failureThreshold"] - 1)
    assert tolerated_outage > Settings().freeze_limit


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs namespaces")
@pytest.mark.databases("postgres")
def test_as_pid_1_the_image_s_command_passes_its_probes_and_drains_on_sigterm(cluster, tmp_path):
    unshare = [need("unshare"), "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"]).returncode:
        unavailable("this system allows no PID namespace")
    shutil.copy(EXAMPLE / "shop.py", cluster.folder)
    env = {name: f"{tmp_path}{path}" for name, path in IMAGE_ENV.items()}
    [database_variable] = CONTAINER["env"]
    env |= {database_variable["name"]: cluster.database, "PATH": path_with_fusee()}
    [healthcheck] = instructions("HEALTHCHECK")
    probes = [CONTAINER[kind]["exec"]["command"] for kind in ("startupProbe", "livenessProbe")]
    probes.append(json.loads(healthcheck.partition(" CMD ")[2]))

    def exit_code(*command):
        return subprocess.run(command, env=os.environ | env, capture_output=True).returncode

    container = cluster.spawn([*unshare, *COMMAND], env)
    container.logged("is ready", timeout=60)
    [node] = psutil.Process(container.pid).children()
    inside = [need("nsenter"), f"--target={node.pid}", "--user", "--preserve-credentials"]
    inside += ["--pid", "--mount"]
    assert exit_code(*inside, "grep", "-qa", "shop.py", "/proc/1/cmdline") == 0
    for probe in probes:
        assert exit_code(*inside, *probe) == 0
    assert exit_code(*unshare, *probes[0]) == 1  # This is another pod, whose own node is not up.

    app = fusee.App(cluster.database)
    job = app.enqueue("shop.make_report", [1])
    until(lambda: job.state == "running")
    node.send_signal(signal.SIGTERM)
    assert container.wait(POD["spec"]["terminationGracePeriodSeconds"]) == 0
    assert (job.result(0), job.attempts) == ("done", 1)
    app.close()
