"""A trainer's functions, compiled for a batch of runs on one device."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdqn.fast import kernel, xla
from jaxdqn.running.machine import Machine
from jaxdqn.running.plan import Group


class Programs(NamedTuple):
    """Every argument and result has a leading axis of runs."""

    advance: Any  # (state, hyper, until) -> state; first, as the slowest to compile
    init: Any  # (seeds, hyper) -> state
    finish: Any  # (state, hyper) -> outcome


def over_runs(function: Callable[..., Any], batched: bool) -> Callable[..., Any]:
    """`vmap`; or, for a single run, the plain function, whose branches really skip work."""
    if batched:
        return jax.vmap(function)

    def single(*args: Any) -> Any:
        return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], args)))

    return single


def sharding_on(device: Any) -> Any:
    return jax.device_put(np.int32(0), device).sharding


def lower(
    group: Group, batched: bool, sharding: Any, note: Callable[[str], Any] = str
) -> Iterator[Any]:
    """The members of Programs, one by one, ready to compile. `note` hears of each CPU kernel."""
    trainer, (device,) = group.trainer, sharding.device_set

    def init(seed: jax.Array, hyper: Any) -> Any:
        return trainer.init(jax.random.key(seed, impl="threefry2x32"), hyper)

    def one(function: Callable[..., Any], *args: Any, donate: tuple[int, ...] = ()) -> Any:
        options = {} if device.platform == "cpu" else xla.gpu_options()
        if device.platform == "cpu" and not batched:
            function, options, obstacle = kernel.for_cpu(function, *args)
            note(obstacle)
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((group.width, *x.shape), x.dtype, sharding=sharding),
            args,
        )
        batch = over_runs(function, batched)
        return jax.jit(
            batch, donate_argnums=donate, out_shardings=sharding, compiler_options=options
        ).lower(*shapes)

    yield one(trainer.advance, group.state, trainer.hyper, np.int32(0), donate=(0,))
    yield one(init, np.uint32(0), trainer.hyper)
    yield one(trainer.finish, group.state, trainer.hyper)


def compile_group(
    group: Group, machine: Machine, meanwhile: Callable[[str | None], Any]
) -> dict[Any, Programs]:
    """The programs of each device that the group uses. Each compiles while the next is traced.

    `meanwhile` is called before the wait for the compiler, with the reason why training is not one
    kernel: empty if it is, and None on a GPU.
    """
    pool, obstacles = ThreadPoolExecutor(len(machine.workers) + 1), list[str]()
    try:
        jobs = {
            device: [
                pool.submit(lowered.compile)
                for lowered in lower(group, machine.batched, sharding_on(device), obstacles.append)
            ]
            for device in dict.fromkeys(machine.workers[: group.workers])
        }
        # The shorter ones first, so that the longest keeps a core to itself.
        wait(job for own in jobs.values() for job in own[1:])
        meanwhile(next(iter(obstacles), None))
        return {device: Programs(*(job.result() for job in own)) for device, own in jobs.items()}
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the compiler
