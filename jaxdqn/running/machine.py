"""What this machine offers: devices, cores, memory, a compilation cache, and a share of a job."""

import hashlib
import math
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import platformdirs
import psutil
from jax.experimental.compilation_cache import compilation_cache

from jaxdqn.errors import InputError

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
CACHE_BYTES = 2**30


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
        gpus = []
        if device != "cpu":
            with suppress(RuntimeError):
                gpus = jax.local_devices(backend="gpu")
        if device == "gpu" and not gpus:
            raise InputError(
                "--device gpu was asked for, but JAX finds no GPU; the extra `cuda` installs "
                "support for NVIDIA's."
            )
        free = free_memory()
        if gpus:
            stats = [gpu.memory_stats() for gpu in gpus]
            room = min(s["bytes_limit"] - s["bytes_in_use"] for s in stats)
            return cls(gpus, True, room, free, f"{len(gpus)} × {gpus[0].device_kind}")
        count = cores()
        cpu = jax.local_devices(backend="cpu")[0]
        return cls([cpu] * count, False, free, free, f"{count} CPU cores ({processor()})")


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
    """While training: 32-bit numbers, and a persistent compilation cache unless there is one.

    Cached programs are machine code, so each kind of processor has a folder of its own: the
    nodes of a cluster share a home.
    """
    with ExitStack() as restore:
        restore.enter_context(jax.enable_x64(False))
        restore.enter_context(jax.default_device(machine.workers[0]))
        kind = hashlib.sha256((processor() + _cpu_info("flags", "Features")).encode()).hexdigest()
        folder = platformdirs.user_cache_path("jaxdqn") / kind[:12]
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if jax.config.values["jax_compilation_cache_dir"] is None and os.access(folder, os.W_OK):
            restore.callback(compilation_cache.reset_cache)
            for name, value in {
                "jax_compilation_cache_dir": str(folder),
                "jax_compilation_cache_max_size": CACHE_BYTES,
                "jax_persistent_cache_min_compile_time_secs": 0.0,
            }.items():
                restore.callback(jax.config.update, name, jax.config.values[name])
                jax.config.update(name, value)
            compilation_cache.reset_cache()
        yield
