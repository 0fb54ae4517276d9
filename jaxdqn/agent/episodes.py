"""Whole episodes of the greedy policy."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent import actor
from jaxdqn.agent.experience import Experience
from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.sums import Sum
from jaxdqn.fast.batching import in_any_run


class Playing(NamedTuple):
    time: jax.Array
    state: Any  # [episodes]
    obs: jax.Array
    running: jax.Array
    earned: Sum  # the task's own return


def _begin(problem: Problem, key: jax.Array, count: int, hyper: Hyper) -> Playing:
    state, obs = problem.reset(jax.random.split(jax.random.fold_in(key, 0), count), hyper)
    return Playing(jnp.int32(0), state, obs, jnp.ones(count, bool), Sum.zeros(count))


def _step(
    problem: Problem, now: Playing, weights: Any, key: jax.Array, hyper: Hyper
) -> tuple[Playing, Experience]:
    time = now.time + 1
    action = problem.network.greedy(weights, now.obs)
    keys = jax.random.split(jax.random.fold_in(key, time), len(action))
    out, shaped = problem.step(keys, now.state, action, hyper)
    earned = now.earned.add(jnp.where(now.running, out.reward, 0))
    last = out.terminated | out.truncated | (time >= problem.task.max_steps)
    experience = actor.to_experience(
        now.obs, action, out, shaped, hyper, last=last, episode_return=earned.total
    )
    return Playing(time, out.state, out.obs, now.running & ~last, earned), experience


def returns(
    problem: Problem, params: jax.Array, key: jax.Array, count: int, hyper: Hyper
) -> jax.Array:
    """The unshaped, undiscounted returns of `count` episodes."""
    problem = replace(problem, shaping=lambda *_: jnp.float32(0))  # less to trace
    weights = problem.network.unflatten(params)
    return jax.lax.while_loop(
        lambda now: in_any_run(now.running.any()),
        lambda now: _step(problem, now, weights, key, hyper)[0],
        _begin(problem, key, count, hyper),
    ).earned.total


def record(
    problem: Problem, params: jax.Array, key: jax.Array, count: int, hyper: Hyper
) -> tuple[Playing, Experience]:
    """The same episodes step by step, [max_steps, count]: each step's start and its transition.

    Steps at which `running` is false come after their episode's end.
    """
    weights = problem.network.unflatten(params)

    def one(now: Playing, _: None) -> tuple[Playing, tuple[Playing, Experience]]:
        after, experience = _step(problem, now, weights, key, hyper)
        return after, (now, experience)

    return jax.lax.scan(one, _begin(problem, key, count, hyper), length=problem.task.max_steps)[1]
