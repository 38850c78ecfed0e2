"""The memory limit and the peak memory use of this process."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_STATUS_PATH = Path("/proc/self/status")
_BASELINE_BYTES = 250e6  # the interpreter and the libraries
_USABLE_FRACTION = 0.9  # estimates of memory use are approximate
_NEGLIGIBLE_BYTES = 2**24  # below this, the limit is not worth a system call


def read_cgroup_limits(membership_path: Path, root: Path) -> list[int]:
    """The memory limits of this process's control groups (version 1 or 2) and their ancestors."""
    limits = []
    for line in membership_path.read_text().splitlines() if membership_path.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        group = Path(name.lstrip("/"))
        filename = "memory.limit_in_bytes" if controllers else "memory.max"
        for directory in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((root / controllers / directory / filename).read_text()))
    return limits


@cache
def _get_machine_limit() -> int:
    cgroup_limits = read_cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min([psutil.virtual_memory().total, *cgroup_limits])


def _read_slurm_quantity(name: str) -> float:
    """SLURM_<name> as a count or in MiB; 0, for no limit, if it is unset or malformed."""
    match = re.fullmatch(r"(\d+\.?\d*)([KMGT]?)B?", os.getenv(f"SLURM_{name}", "").strip().upper())
    return float(match[1]) * 1024.0 ** ("KMGT".index(match[2] or "M") - 1) if match else 0


def get_memory_limit() -> int:
    """The bytes allowed by the machine, control groups, Slurm and RLIMIT_AS.

    Free memory is ignored, so that the choices that depend on the limit are reproducible.
    """
    n_cpus = _read_slurm_quantity("CPUS_ON_NODE") or 1
    slurm_mib = _read_slurm_quantity("MEM_PER_NODE") or n_cpus * _read_slurm_quantity("MEM_PER_CPU")
    limits = [_get_machine_limit(), int(slurm_mib * 2**20)]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def _compute_required_limit(n_bytes: float) -> float:
    return (n_bytes + _BASELINE_BYTES) / _USABLE_FRACTION


def fits_in_memory(n_bytes: float) -> bool:
    """Whether `n_bytes` fit in the limit, together with the interpreter and the libraries."""
    return n_bytes < _NEGLIGIBLE_BYTES or _compute_required_limit(n_bytes) <= get_memory_limit()


def get_reserved_memory() -> float:
    """The bytes of the limit that `fits_in_memory` never allots."""
    return (1 - _USABLE_FRACTION) * get_memory_limit()


def require_memory(n_bytes: float, operation: str, hint: str) -> None:
    """Raise MemoryError unless the `n_bytes` that `operation` needs fit in the limit."""
    if not fits_in_memory(n_bytes):
        raise MemoryError(
            f"{operation} needs about {_compute_required_limit(n_bytes) / 1e9:,.2f} GB, but this "
            f"process may use {get_memory_limit() / 1e9:,.2f} GB. {hint}"
        )


def get_peak_memory() -> int:
    """The peak resident set size of this process, in bytes."""
    if psutil.WINDOWS:
        return psutil.Process().memory_info().peak_wset
    # On Linux, getrusage includes the parent's peak before exec. Some sandboxes have no VmHWM.
    with suppress(OSError):
        if match := re.search(r"^VmHWM:\s*(\d+)", _STATUS_PATH.read_text(), re.MULTILINE):
            return 1024 * int(match[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
