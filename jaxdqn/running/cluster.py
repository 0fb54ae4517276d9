"""Which share of a study this process trains. Runs never talk to each other."""

import os
from typing import Any

import jax

from jaxdqn.errors import InputError

LAUNCHERS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")  # processes started together
NEEDS_OUT = "--shard and several processes need --out: their common folder."


def launched() -> bool:
    """Whether Slurm or Open MPI started this process as one of several."""
    return any(int(os.environ.get(name, 1)) > 1 for name in LAUNCHERS)


def join(coordinator: str | None, study_options: dict[str, Any]) -> tuple[int, int]:
    """Meet the other processes to learn this one's share and GPU, and then part from them.

    Staying connected would make the first to finish wait for the last, and one that is
    pre-empted take the others with it.
    """
    from jax.extend.backend import clear_backends

    if study_options["out"] is None:
        raise InputError(NEEDS_OUT)
    options: dict[str, Any] = {}
    if coordinator:
        if (shard := study_options["shard"]) is None:
            raise InputError(
                "--coordinator needs --shard I/N: this process, and how many there are."
            )
        options = {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator,
            "process_id": shard[0],
            "num_processes": shard[1],
            "cluster_detection_method": "deactivate",
        }
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(**options)
    share = jax.process_index(), jax.process_count()
    jax.distributed.shutdown()
    clear_backends()
    return share


def share(shard: tuple[int, int] | None) -> tuple[int, int]:
    """(index, count): as asked, or as the caller's own `jax.distributed` says."""
    if shard is None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return shard or (0, 1)
