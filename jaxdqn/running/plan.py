"""Runs grouped by compiled program, and batched to fit in memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdqn.agent.loop import Trainer
from jaxdqn.agent.task import start_words
from jaxdqn.errors import InputError
from jaxdqn.fast.layout import LIGHT_START
from jaxdqn.loading.builder import Builder
from jaxdqn.running.machine import Machine
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.schedule import ceil_div

USABLE = 0.8  # of the free memory; the rest is for the compiler and for fragmentation


class Run(NamedTuple):
    number: int
    seed: int
    settings: Settings


@dataclass(frozen=True)
class Group:
    """Runs that share one compiled program."""

    trainer: Trainer
    runs: list[Run]
    state: Any  # the shapes of one run's state
    run_bytes: int  # of memory, while it trains
    workers: int
    width: int  # runs that one worker trains at once

    @property
    def env_steps(self) -> int:
        """Of one run."""
        return self.trainer.schedule.env_steps(self.trainer.schedule.rounds)

    @property
    def memory(self) -> int:
        return self.run_bytes * self.workers * self.width

    @property
    def results_bytes(self) -> int:
        record, networks = self.state.record, 2 * nbytes(self.state.record.kept)
        return len(self.runs) * (nbytes((record.curve, record.snapshots)) + networks + 1000)

    @property
    def checkpoint_bytes(self) -> int:
        """At their most: a new checkpoint is complete before its old one goes."""
        return 2 * nbytes(self.state) * self.workers * self.width

    def within(self, width: int, runs: list[Run]) -> "Group":
        """Some of its runs, at most `width` at once on each worker, in even batches."""
        workers = min(self.workers, len(runs))
        waves = ceil_div(len(runs), width * workers)
        return replace(self, runs=runs, workers=workers, width=ceil_div(len(runs), waves * workers))


def nbytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def size_in_words(count: float) -> str:
    power = 1 + (count >= 2**20) + (count >= 2**30)
    return f"{count / 1024**power:,.1f} {'KMG'[power - 1]}iB"


def scratch_bytes(trainer: Trainer, state: Any) -> int:
    """An estimate of what a run needs besides its state, made without compiling."""
    s, problem, schedule = trainer.static, trainer.problem, trainer.schedule
    network = problem.network
    weights = jax.eval_shape(network.weights, *state.record.kept)

    def forward_words(batch: int) -> int:
        obs = jax.ShapeDtypeStruct((batch, problem.features), np.float32)
        equations = jax.make_jaxpr(network.outputs)(weights, obs).eqns
        return sum(
            getattr(out.aval, "size", 0) for equation in equations for out in equation.outvars
        )

    width = nbytes(state.agent.replay.rows) // (4 * s.buffer_size) + 1
    start = start_words(problem.task)
    sample = forward_words(3) - forward_words(2) + width + 2 * start
    # Playing keeps no activations for a gradient.
    samples = max(s.batch_size + s.num_envs, s.eval_episodes // 2, s.test_episodes // 2)
    start = start if start <= LIGHT_START else 0
    draws = trainer.layout.block * schedule.round_steps * s.num_envs * (8 + start)
    recorded = s.eval_episodes * problem.task.max_steps * 3 * width if s.replay_evals else 0
    words = samples * sample + 2 * draws + recorded + (8 + s.snapshots) * network.size
    return 4 * words + nbytes(state.agent.replay.extra)  # under vmap, a sum tree may be copied


def make_plan(
    runs: Iterable[Run], builder: Builder, machine: Machine, known: dict[Hashable, Any]
) -> list[Group]:
    """Group and size `runs`, compiling nothing. Refuses a run that cannot fit.

    `known` keeps what was traced for each program, from one plan to the next.
    """
    keys: dict[int, Hashable] = {}
    grouped = defaultdict(list)
    for run in runs:
        if id(run.settings) not in keys:
            keys[id(run.settings)] = builder.program_key(run.settings)
        grouped[keys[id(run.settings)]].append(run)
    for key in grouped.keys() - known.keys():
        known[key] = _trace(grouped[key][0].settings, builder)
    return [_size(members, machine, *known[key]) for key, members in grouped.items()]


def _trace(settings: Settings, builder: Builder) -> tuple[Trainer, Any, int]:
    trainer = Trainer(builder.problem(settings), builder.hyper(settings))
    state = jax.eval_shape(lambda: trainer.init(jax.random.key(0), trainer.hyper))
    return trainer, state, nbytes(state) + scratch_bytes(trainer, state)


def _size(runs: list[Run], machine: Machine, trainer: Trainer, state: Any, run_bytes: int) -> Group:
    fit = int(USABLE * machine.device_memory) // run_bytes
    on_host = int(USABLE * machine.host_memory) // nbytes(state)  # for checkpoints
    if min(fit, on_host) < 1:
        free = min(machine.device_memory, machine.host_memory)
        raise InputError(
            f"One run needs {size_in_words(run_bytes)} of memory and {size_in_words(free)} is "
            "free; lower --buffer-size, --num-envs, --hidden or --test-episodes."
        )
    workers = min(len(machine.workers), len(runs), on_host if machine.batched else fit)
    width = min(fit, on_host // workers) if machine.batched else 1
    return Group(trainer, runs, state, run_bytes, workers, width).within(width, runs)
