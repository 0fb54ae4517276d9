"""A reward for MountainCar with three weights, for `python -m jaxdqn.search` to find."""

import jax
import jax.numpy as jnp

from envs.mountain_car import Params
from jaxdqn import Transition


def reward(
    t: Transition, params: Params, *, speed: float = 0.0, height: float = 0.0, push: float = 0.0
) -> jax.Array:
    slowness = 1 - jnp.abs(t.next_state.velocity) / params.max_speed
    depth = (1 - jnp.sin(3 * t.next_state.position)) / 2
    braking = t.state.velocity * (t.action - 1) < 0
    return -speed * slowness - height * depth - push * braking
