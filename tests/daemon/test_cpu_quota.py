"""The default number of workers follows a CPU quota. The cgroup files here are written by hand."""

import os

import pytest

from fusee.node.settings import Settings
from fusee.system import cpus

V2 = "30 25 0:26 {} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 25 0:27 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
V1_CPUSET = "32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset"
OTHER = "25 1 8:1 / / rw - ext4  rw"  # A mount may have an empty source.


def v1(folder, quota):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": "100000",
    }


CASES = {
    "v2 in a container": ("0::/", V2.format("/"), {"cpu.max": "150000 100000"}, 1.5),
    "v2 with no limit": ("0::/", V2.format("/"), {"cpu.max": "max 100000"}, None),
    "v2 with no cpu controller": ("0::/a", V2.format("/"), {}, None),
    "v2 with a lower limit further up": (
        "0::/pods/one/node",
        V2.format("/"),
        {"pods/cpu.max": "25000 50000", "pods/one/node/cpu.max": "400000 100000"},
        0.5,
    ),
    "v1 in a container": (
        "4:cpu,cpuacct:/docker/abc\n3:cpuset:/",
        V1.format("/docker/abc"),
        v1(".", "200000"),
        2,
    ),
    "v1 with no limit": ("4:cpu,cpuacct:/", V1.format("/"), v1(".", "-1"), None),
    "v1 beside v2, with the limit further up": (
        "4:cpu,cpuacct:/a/b:c\n3:cpuset:/\n0::/a",
        "\n".join([V1_CPUSET, V1.format("/"), V2.format("/")]),
        v1("a", "300000") | v1("a/b:c", "-1"),
        3,
    ),
    "only another cgroup is mounted": ("0::/a", V2.format("/b"), {"cpu.max": "1 100000"}, None),
}


@pytest.mark.skipif(os.name != "posix", reason="has a colon in a file's name")
@pytest.mark.parametrize(("cgroups", "mounts", "files", "quota"), CASES.values(), ids=CASES)
def test_the_quota_is_the_lowest_on_the_way_up(tmp_path, cgroups, mounts, files, quota):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    texts |= {"proc/self/cgroup": cgroups, "proc/self/mountinfo": f"{OTHER}\n{mounts}"}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpus.cpu_quota(tmp_path) == quota


def test_a_system_without_cgroups_has_no_quota(tmp_path):
    assert cpus.cpu_quota(tmp_path) is None


@pytest.mark.parametrize(("quota", "workers"), [(0.25, 4), (1.5, 8), (100, 256), (None, 256)])
def test_a_node_has_four_workers_for_each_core_that_it_can_use(monkeypatch, quota, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    assert Settings().workers == workers
