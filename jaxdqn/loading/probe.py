"""Random play, to find a task's scales and any numbers that are not finite."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Start, Step
from jaxdqn.loading.survey import MAX_STEPS, random_play
from jaxdqn.settings.config import Hyper


class Probe(NamedTuple):
    """Any of these is not finite if the task produced such a number."""

    obs_mean: jax.Array  # [features]
    obs_reach: jax.Array  # [features]: the furthest from the mean
    largest_reward: jax.Array  # in magnitude
    largest_return: jax.Array  # in magnitude, discounted by 0.99
    largest_shaped: jax.Array


def probe(problem: Problem, hyper: Hyper) -> Probe:
    params, length = problem.params(hyper), min(problem.task.max_steps, MAX_STEPS)

    def watch(now: Start, action: jax.Array, out: Step, running: jax.Array) -> Any:
        memory = problem.shaping.init(params, hyper)
        _, shaped = problem.shape(memory, now.state, action, out, jnp.float32(0.5), hyper)
        obs = now.obs.astype(jnp.float32)
        total = jnp.where(running[:, None], obs, 0).sum(axis=0)
        rewards = (jnp.where(running, x, 0) for x in (out.reward, shaped))
        return running.sum(), total, obs.min(axis=0), obs.max(axis=0), *rewards

    played, total, low, high, rewards, shaped = random_play(problem.task, params, length, watch)
    mean, low, high = total.sum(axis=0) / played.sum(), low.min(axis=0), high.max(axis=0)
    returns = (0.99 ** jnp.arange(length)[:, None] * rewards).sum(axis=0)

    def largest(x: jax.Array) -> jax.Array:
        return jnp.where(jnp.isfinite(x).all(), jnp.abs(x).max(), jnp.nan)

    reach = jnp.where(high == low, 0, jnp.maximum(high - mean, mean - low))
    return Probe(mean, reach, largest(rewards), largest(returns), largest(shaped))
