"""Tiny tasks whose right answers are known, and functions for shaping them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn


class Constant:
    """One state, reward 1, never terminal."""

    class Params(NamedTuple):
        max_steps: int = 5

    NUM_ACTIONS = 2

    def reset(key, params):
        return jnp.zeros(())

    def step(key, state, action, params):
        return state, 1.0, False

    def observe(state, params):
        return jnp.ones(1)


class Counter(Constant):
    """Counts its steps, and terminates at a random length that it shows.

    The reward is the new count, as an integer of shape (1,).
    """

    class Params(NamedTuple):
        max_steps: int = 6

    def reset(key, params):
        return jnp.array([0, jax.random.randint(key, (), 1, 9)], jnp.int32)

    def step(key, state, action, params):
        state = state.at[0].add(1)
        return state, state[:1], state[0] >= state[1]

    def observe(state, params):
        return state


class Door:
    """Choose the door that a cue shows. Observations and rewards have awkward scales."""

    class Params(NamedTuple):
        max_steps: int = 10

    NUM_ACTIONS = 2

    def reset(key, params):
        return jax.random.bernoulli(key).astype(jnp.int32)

    def step(key, state, action, params):
        return Door.reset(key, params), 1e5 * (action == state), False

    def observe(state, params):
        return {"cue": 5000.0 + state, "blank": jnp.zeros((2, 2))}


class Linear(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.outputs)(obs)


def speed_difference(transition, params):
    """A potential difference, though nothing says so."""
    after = jnp.where(transition.terminated, 0, jnp.abs(transition.next_state.velocity))
    return transition.gamma * after - jnp.abs(transition.state.velocity)
