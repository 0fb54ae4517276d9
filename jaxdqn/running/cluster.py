"""Which share of a study this process trains, and whom it shares its host with.

Runs never talk to each other, so a launcher's environment says all that is needed.
"""

import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax

from jaxdqn.errors import InputError
from jaxdqn.store import files

NEEDS_OUT = "Several processes, by --shard, srun or mpirun, need --out: their common folder."


class Place(NamedTuple):
    """Of one process among several that were started together."""

    share: tuple[int, int] = (0, 1)  # (index, count)
    on_host: tuple[int, int] = (0, 1)
    gpus_dealt: bool = False  # whether the GPUs that it sees are its own


ALONE = Place()


def launched() -> Place:
    """As Open MPI or Slurm say. The first goes first, since it can run within the second."""
    try:
        place = _from_environment(os.environ)
        if not all(0 <= index < count for index, count in (place.share, place.on_host)):
            raise ValueError(f"a rank beyond its size, {place.share} or {place.on_host}")
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"The launcher's variables are incomplete or wrong: {error}.") from None
    return place


def _from_environment(env: Mapping[str, str]) -> Place:
    if "OMPI_COMM_WORLD_SIZE" in env:
        rank, size, local, locals_ = (
            int(env.get(f"OMPI_COMM_WORLD_{name}", default))
            for name, default in {"RANK": 0, "SIZE": 1, "LOCAL_RANK": 0, "LOCAL_SIZE": 1}.items()
        )
        return Place((rank, size), (local, locals_))
    # The shell of `srun --pty` has a job's variables, but it is the only task that runs a command.
    if (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) == 1 or "SLURM_PTY_PORT" in env:
        return ALONE
    # "4(x2),1" is four tasks on each of two nodes, and one on a third.
    listed = re.findall(r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_STEP_TASKS_PER_NODE", str(size)))
    counts = [int(count) for count, times in listed for _ in range(int(times or 1))]
    here = counts[int(env.get("SLURM_NODEID", 0)) % len(counts)]
    dealt = "SLURM_GPUS_PER_TASK" in env or "gpu" in env.get("SLURM_TRES_PER_TASK", "")
    return Place((int(env["SLURM_PROCID"]), size), (int(env.get("SLURM_LOCALID", 0)), here), dealt)


def meet(coordinator: str, shard: tuple[int, int] | None, out: str | None) -> Place:
    """Wait for the other processes, to learn which are on this host, and then part from them.

    Staying connected would make one that is pre-empted take the others with it.
    """
    if shard is None:
        raise InputError("--coordinator needs --shard I/N: this process, and how many there are.")
    if out is None:
        raise InputError(NEEDS_OUT)
    (index, count), host = shard, socket.gethostname().encode()
    notes = [Path(out).expanduser() / "locks" / f"host-{i}" for i in range(count)]
    files.write_bytes(notes[index], host)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    jax.distributed.shutdown()
    here = [i for i, note in enumerate(notes) if note.exists() and note.read_bytes() == host]
    return Place(shard, (here.index(index), len(here)))


def share(shard: tuple[int, int] | None, place: Place = ALONE) -> tuple[int, int]:
    """(index, count): as asked, or as the caller's own `jax.distributed` or a launcher says."""
    if shard is None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return shard or place.share


def require_alone(what: str, share: tuple[int, int]) -> None:
    if share[1] > 1:
        raise InputError(
            f"{what} decides between stages, so it cannot be shared among {share[1]} processes. "
            "Start one, with no --shard; it uses every GPU or core of its host."
        )
