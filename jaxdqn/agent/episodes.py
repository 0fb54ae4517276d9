"""Whole episodes of the greedy policy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent import experience
from jaxdqn.agent.network import Weights
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.sums import Sum
from jaxdqn.agent.task import Given, Start, Step
from jaxdqn.fast.batching import in_any_run
from jaxdqn.settings.config import Hyper

Choose = Callable[[Start], Any]


class Playing(NamedTuple):
    time: jax.Array
    now: Start  # [episodes]
    running: jax.Array
    earned: Sum  # the task's own return
    faults: jax.Array | None  # [episodes, FAULTS]: whether each was met


def begin(problem: Problem, key: jax.Array, count: int, hyper: Hyper) -> Playing:
    start = problem.reset(jax.random.split(jax.random.fold_in(key, 0), count), hyper)
    return Playing(
        jnp.int32(0), start, jnp.ones(count, bool), Sum.zeros(count), problem.task.faults(start)
    )


def _step(
    problem: Problem, playing: Playing, choose: Choose, key: jax.Array, hyper: Hyper
) -> tuple[Playing, jax.Array, Step]:
    time, action = playing.time + 1, choose(playing.now)
    keys = jax.random.split(jax.random.fold_in(key, time), len(playing.running))
    out = problem.step(keys, playing.now.state, action, hyper)
    if isinstance(action, Given):
        out = out._replace(reward=jnp.where(action.valid, out.reward, jnp.nan))
    earned = playing.earned.add(jnp.where(playing.running, out.reward, 0))
    last = out.terminated | out.truncated | (time >= problem.task.max_steps)
    running = playing.running & ~last
    faults = jax.tree.map(
        lambda old, new: old | (new & running[:, None]),
        playing.faults,
        problem.task.faults(out.now),
    )
    return Playing(time, out.now, running, earned, faults), action, out


def play(
    problem: Problem, weights: Weights, key: jax.Array, count: int, hyper: Hyper, most: int
) -> Playing:
    """`count` episodes of the greedy policy, at their end or after `most` steps."""
    return play_by(problem, _greedy(problem, weights), key, count, hyper, most)


def _greedy(problem: Problem, weights: Weights) -> Choose:
    return lambda now: problem.network.greedy(weights, now.obs, now.legal)


def play_by(
    problem: Problem, choose: Choose, key: jax.Array, count: int, hyper: Hyper, most: int
) -> Playing:
    return jax.lax.while_loop(
        lambda playing: in_any_run(playing.running.any() & (playing.time < most)),
        lambda playing: _step(problem, playing, choose, key, hyper)[0],
        begin(problem, key, count, hyper),
    )


def record(
    problem: Problem,
    weights: Weights,
    key: jax.Array,
    count: int,
    hyper: Hyper,
    memory: Any = None,
    progress: Any = 1.0,
    most: int | None = None,
) -> tuple[Playing, Playing, experience.Experience]:
    """The same episodes: their end, and then [steps, count] each step's start and its transition.

    Steps at which `running` is false come after their episode's end. A shaping's `memory` is read
    and not changed.
    """
    if memory is None:
        memory = problem.shaping.init(problem.params(hyper), hyper)

    def one(before: Playing, _: None) -> tuple[Playing, tuple[Playing, experience.Experience]]:
        after, action, out = _step(problem, before, _greedy(problem, weights), key, hyper)
        _, shaped = problem.shape(
            memory, before.now.state, action, out, jnp.float32(progress), hyper
        )
        last = before.running & ~after.running
        return after, (
            before,
            experience.of_step(before.now, action, out, shaped, last, hyper.gamma),
        )

    length = min(problem.task.max_steps, most or problem.task.max_steps)
    end, steps = jax.lax.scan(one, begin(problem, key, count, hyper), length=length)
    return end, *steps
