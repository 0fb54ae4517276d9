"""What this machine offers: devices, cores and memory."""

import hashlib
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxdqn.running import cache, gpus
from jaxdqn.running.cluster import Place

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Machine:
    """Each worker is a thread that feeds one device.

    On CPU there is a worker for each core, all on JAX's one CPU device, which runs their programs
    side by side. That needs no JAX setting, so it also works after JAX has started.
    """

    workers: list[Any]  # devices
    batched: bool  # whether a worker trains many runs at once, under vmap
    device_memory: int  # bytes free for each worker
    host_memory: int  # bytes free for all
    name: str

    @classmethod
    def find(cls, device: str) -> "Machine":
        cards, free = [] if device == "cpu" else gpus.find(device == "gpu"), free_memory()
        if cards:
            # Where the room is unknown or overstated, the batch narrows once memory runs out.
            room = min(gpus.room(card) or free for card in cards)
            return cls(cards, True, room, free, f"{len(cards)} × {cards[0].device_kind}")
        count = cores()
        cpu = jax.local_devices(backend="cpu")[0]
        return cls([cpu] * count, False, free, free, f"{count} CPU cores ({processor()})")

    def at(self, place: Place) -> "Machine":
        """What is left to one of several processes on this host."""
        (index, count), cards = place.on_host, self.workers
        host_memory = self.host_memory // count
        if not self.batched:
            return replace(self, device_memory=self.device_memory // count, host_memory=host_memory)
        # Slurm may have dealt the cards out by a binding; then a task sees fewer than its node has.
        if not place.gpus_dealt and int(os.environ.get("SLURM_GPUS_ON_NODE", 0)) <= len(cards):
            cards = cards[index::count] or [cards[index % len(cards)]]
        name = f"{len(cards)} × {self.name.partition(' × ')[2]}"
        return replace(self, workers=cards, host_memory=host_memory, name=name)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroups(controller: str) -> Iterator[Path]:
    """The Linux control groups that limit this process: its own and their parents, v1 and v2."""
    for line in _words(OWN_CGROUPS):
        _, controllers, own = (line.split(":", 2) + ["", ""])[:3]
        if not controllers or controller in controllers.split(","):
            group = Path(own.lstrip("/"))
            for level in (group, *group.parents):
                yield CGROUPS / (controller if controllers else "") / level


def cores() -> int:
    """Those that this process may use, within a container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    count = len(affinity(0)) if affinity else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        v1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        quota = _words(group / "cpu.max") or v1
        if len(quota) == 2 and quota[0].isdigit():
            count = min(count, math.ceil(int(quota[0]) / int(quota[1])))
    return count


def free_memory() -> int:
    """Bytes that this process can still take, within a container's or a Slurm job's limit."""
    free, used = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    for group in _cgroups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            stat = _words(group / "memory.stat")
            held = dict(zip(stat[::2], stat[1::2], strict=False))
            # Anonymous memory only: the page cache is given up on demand.
            taken = int(held.get("anon") or held.get("total_rss") or used)
            free = min(free, int(limit[0]) - taken)
    return max(free, 0)


def _cpu_info(*fields: str) -> str:
    with suppress(OSError), open("/proc/cpuinfo") as info:
        return next((line.split(":")[1].strip() for line in info if line.startswith(fields)), "")
    return ""


def processor() -> str:
    return _cpu_info("model name") or platform.processor() or platform.machine()


@contextmanager
def jax_settings(machine: Machine) -> Iterator[None]:
    """While working: 32-bit numbers, this process's own device, and a cache of programs."""
    kind = hashlib.sha256((processor() + _cpu_info("flags", "Features")).encode()).hexdigest()
    with jax.enable_x64(False), jax.default_device(machine.workers[0]), cache.persistent(kind[:12]):
        yield
