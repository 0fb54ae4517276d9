"""Random play, to find a task's scales and any numbers that are not finite."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.actor import select
from jaxdqn.agent.problem import Problem
from jaxdqn.settings.config import Hyper

EPISODES = 64
MAX_STEPS = 1000


class Probe(NamedTuple):
    """Any of these is not finite if the task produced such a number."""

    obs_mean: jax.Array  # [features]
    obs_reach: jax.Array  # [features]: the furthest from the mean
    largest_reward: jax.Array  # in magnitude
    largest_return: jax.Array  # in magnitude, discounted by 0.99
    largest_shaped: jax.Array


def probe(problem: Problem, hyper: Hyper) -> Probe:
    """Play with a fixed key, so that all runs of a task share its scales.

    Episodes hold their actions for 1 to 32 steps on average, to reach further than dithering.
    """
    switch = 0.5 ** (jnp.arange(EPISODES) % 6)

    def step(carry: tuple, key: jax.Array) -> tuple[tuple, Any]:
        memory, state, obs, action, running, total, low, high = carry
        switch_key, action_key, step_key = jax.random.split(key, 3)
        fresh = jax.random.randint(action_key, (EPISODES,), 0, problem.task.num_actions, jnp.int32)
        switching = (jax.random.uniform(switch_key, (EPISODES,)) < switch) | (action < 0)
        action = jnp.where(switching, fresh, action)
        out = problem.step(jax.random.split(step_key, EPISODES), state, action, hyper)
        memory, shaped = problem.shape(memory, state, action, out, jnp.float32(0.5), hyper)
        state, obs = select(running, (out.state, out.obs), (state, obs))
        total += jnp.where(running[:, None], obs, 0).sum(axis=0)
        low, high = jnp.minimum(low, obs.min(axis=0)), jnp.maximum(high, obs.max(axis=0))
        alive = running & ~out.terminated & ~out.truncated
        seen = (running, jnp.where(running, out.reward, 0), jnp.where(running, shaped, 0))
        return (memory, state, obs, action, alive, total, low, high), seen

    length = min(problem.task.max_steps, MAX_STEPS)
    keys = jax.random.split(jax.random.key(0), EPISODES + length)
    state, obs, _ = problem.reset(keys[:EPISODES], hyper)
    unset, running = jnp.full(EPISODES, -1, jnp.int32), jnp.ones(EPISODES, bool)
    memory = problem.shaping.init(problem.params(hyper), hyper)
    carry = (memory, state, obs, unset, running, obs.sum(axis=0), obs.min(axis=0), obs.max(axis=0))
    (*_, total, low, high), (played, rewards, shaped) = jax.lax.scan(step, carry, keys[EPISODES:])
    mean = total / (EPISODES + played.sum())
    returns = (0.99 ** jnp.arange(length)[:, None] * rewards).sum(axis=0)

    def largest(x: jax.Array) -> jax.Array:
        return jnp.where(jnp.isfinite(x).all(), jnp.abs(x).max(), jnp.nan)

    reach = jnp.where(high == low, 0, jnp.maximum(high - mean, mean - low))
    return Probe(mean, reach, largest(rewards), largest(returns), largest(shaped))
