"""The memory limit and the peak memory use."""

import psutil
import pytest

from fastlle.runtime import memory


def test_cgroup_limits_of_both_versions_are_read(tmp_path):
    limits = {
        "job/step/memory.max": "max",
        "job/memory.max": "5000",
        "memory/old/memory.limit_in_bytes": "70",
        "cpu/other/memory.limit_in_bytes": "1",
    }
    for name, text in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "cgroup").write_text("0::/job/step\n4:memory:/old\n3:cpu:/other\n")
    assert memory.read_cgroup_limits(tmp_path / "cgroup", tmp_path) == [5000, 70]


@pytest.mark.parametrize(
    ("value", "expected_mib"),
    [("100", 100), ("1G", 1024), ("0.5gb", 512), ("2048K", 2), ("0", None), ("all", None)],
)
def test_slurm_memory_is_parsed_or_ignored(value, expected_mib, monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    expected = expected_mib * 2**20 if expected_mib else memory.get_memory_limit()
    monkeypatch.setenv("SLURM_MEM_PER_NODE", value)
    assert memory.get_memory_limit() == expected


def test_peak_memory_is_read_from_status_file(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_STATUS_PATH", tmp_path / "status")
    (tmp_path / "status").write_text("VmPeak:\t 9 kB\nVmHWM:\t    1234 kB\nVmRSS:\t 5 kB\n")
    assert memory.get_peak_memory() == 1234 * 1024


@pytest.mark.parametrize("status", ["VmRSS:\t 5 kB\n", None])
def test_peak_memory_without_vmhwm(status, tmp_path, monkeypatch):
    expected = memory.get_peak_memory()
    monkeypatch.setattr(memory, "_STATUS_PATH", tmp_path / "status")
    if status:
        (tmp_path / "status").write_text(status)
    assert 0.9 * expected <= memory.get_peak_memory() < psutil.virtual_memory().total
