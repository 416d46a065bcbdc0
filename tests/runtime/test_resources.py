"""The CPUs and memory that a container really has."""

import os

import psutil
import pytest

from shardfeed_services.runtime.resources import cpu_count, memory_limit

LAYOUTS = {
    "version 2": {
        "proc/self/cgroup": "0::/\n",
        "sys/fs/cgroup/cpu.max": "50000 100000\n",
        "sys/fs/cgroup/memory.max": "1048576\n",
    },
    "version 2, set on an ancestor": {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/cpu.max": "100000 100000\n",
        "sys/fs/cgroup/job/memory.max": "1048576\n",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
        "sys/fs/cgroup/job/step/memory.max": "2097152\n",
    },
    "version 1, with the host's path": {
        "proc/self/cgroup": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "1048576\n",
    },
}
UNLIMITED = {
    "proc/self/cgroup": "3:cpu:/\n0::/\n",
    "sys/fs/cgroup/cpu.max": "max 100000\n",
    "sys/fs/cgroup/memory.max": "max\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
}


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cgroup_limits_bind(tmp_path, layout):
    root = lay_out(tmp_path, LAYOUTS[layout])
    assert (cpu_count(root), memory_limit(root)) == (1, 1 << 20)


@pytest.mark.parametrize("files", [UNLIMITED, {}])
def test_with_no_limit_the_machine_counts(tmp_path, files):
    cpus = len(psutil.Process().cpu_affinity()) if psutil.LINUX else os.cpu_count()
    root = lay_out(tmp_path, files)
    assert (cpu_count(root), memory_limit(root)) == (cpus, psutil.virtual_memory().total)
