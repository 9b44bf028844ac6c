"""How much more memory this process can take."""

from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")


def free_host_bytes() -> int:
    """The least of what the machine, a container or batch job, and ``ulimit`` leave."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available + psutil.swap_memory().free]
    if psutil.LINUX:
        room += [limit - (used.rss - used.shared) for limit in _cgroup_limits()]
        for resource, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            limit, _ = process.rlimit(resource)
            if limit != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return max(0, min(room))


def _cgroup_limits() -> list[int]:
    """The memory limits of this process's control groups and of their parents, in both versions."""
    limits = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                file = CGROUPS / controllers / folder / name
                if file.is_file() and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return limits
