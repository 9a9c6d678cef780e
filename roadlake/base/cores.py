"""The cores and memory that this process may use. In a container they are not the machine's."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# What sizes each library's pool of threads. Arrow reads OpenMP's, as does any BLAS.
_POOL_SIZES = {
    "pyarrow": "OMP_NUM_THREADS",
    "numba": "NUMBA_NUM_THREADS",
    "osmium": "OSMIUM_POOL_THREADS",
}


def usable_cores() -> int:
    """The lower of the CPU affinity and the cgroup's quota, which is rounded up."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int:
    """In bytes."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([machine, *(limit for (limit,) in limits)])


def limit_thread_pools() -> None:
    """For libraries that are yet to be imported. What the user has set stays."""
    if (cores := usable_cores()) < (os.cpu_count() or 1):
        for library, variable in _POOL_SIZES.items():
            if library not in sys.modules:
                os.environ.setdefault(variable, str(cores))


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our cgroup and each above it that has a limit.

    Version 2 has one tree for all controllers, whose name is empty.
    """
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller not in controllers.split(","):
                continue
            # A container may see only its own cgroup, as the root.
            for group in (ours := Path(path.lstrip("/")), *ours.parents):
                with suppress(OSError, ValueError):  # No limit is written as `max`, or as -1.
                    texts = ((_CGROUPS / controller / group / name).read_text() for name in names)
                    if min(numbers := [int(word) for text in texts for word in text.split()]) > 0:
                        yield numbers
