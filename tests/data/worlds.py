"""Small tasks whose optima are known, for the audit."""

from types import SimpleNamespace
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np


class Cell(NamedTuple):
    x: jax.Array
    y: jax.Array


class Place(NamedTuple):
    x: jax.Array


def task(actions, limit, reset, step, **declared):
    class Params(NamedTuple):
        max_steps: int = limit

    def observe(state, params):
        return jnp.concatenate([jnp.ravel(x) for x in jax.tree.leaves(state)])

    return SimpleNamespace(
        Params=Params, NUM_ACTIONS=actions, reset=reset, step=step, observe=observe, **declared
    )


def room(side, goal, step_reward=-1.0, goal_reward=0.0, dtype=jnp.float32, limit=60):
    """From (0, 0) to `goal`, on whole coordinates."""

    def step(key, state, action, params):
        move = jnp.array([[1, 0], [-1, 0], [0, 1], [0, -1]], dtype)[action]
        x, y = jnp.clip(jnp.stack(state) + move, 0, side - 1)
        ended = (x == goal[0]) & (y == goal[1])
        return Cell(x, y), step_reward + goal_reward * ended, ended

    signals = {"far": lambda s, p: abs(s.x - goal[0]) + abs(s.y - goal[1])}
    return task(4, limit, lambda key, p: Cell(dtype(0), dtype(0)), step, SIGNALS=signals)


def line(left, right, rewards, limit, noise=0.0, ranges=None):
    """Steps of 0.1 from near 0, until an end. `rewards`: the left end, a step, the right."""

    def reset(key, params):
        return Place(jax.random.uniform(key, minval=0.01, maxval=0.04))

    def step(key, state, action, params):
        x = state.x + 0.2 * action - 0.1 + (noise and noise * jax.random.normal(key))
        reward = jnp.select([x <= left, x >= right], rewards[::2], rewards[1])
        return Place(x), reward, (x <= left) | (x >= right)

    signals = {"x": lambda s, p: s.x, "back": lambda s, p: -s.x}
    ranges = Place(ranges or (left - 0.3, right + 0.3))
    return task(2, limit, reset, step, SIGNALS=signals, STATE_RANGES=ranges)


def tabular(chances, targets, rewards, ends, starts, limit, **declared):
    """Each table is [states, actions, outcomes], but `starts`, the chance of each state."""
    chances, targets, rewards, ends = map(jnp.asarray, (chances, targets, rewards, ends))

    def reset(key, params):
        return jax.random.choice(key, len(starts), p=jnp.asarray(starts))

    def step(key, state, action, params):
        count = chances.shape[2]
        i = jax.random.choice(key, count, p=chances[state, action]) if count > 1 else 0
        return targets[state, action, i], rewards[state, action, i], ends[state, action, i]

    return task(chances.shape[1], limit, reset, step, **declared)


def taxi():
    env = gymnasium.make("Taxi-v4").unwrapped
    table = np.array([[env.P[s][a] for a in range(6)] for s in range(500)], float)
    chances, targets, rewards, ends = np.moveaxis(table, -1, 0)
    return tabular(chances, targets.astype(int), rewards, ends > 0, env.initial_state_distrib, 200)
