"""A shaping with a memory: 1/√n for the nth visit to a cell of MountainCar's state plane.

python -m jaxdqn.sweep --env mountain_car --shaping none examples/count_bonus.py --hold 1
"""

from typing import Any

import jax
import jax.numpy as jnp

import jaxdqn

CELLS = 16  # a side


def init(params: Any) -> jax.Array:
    return jnp.zeros((CELLS, CELLS), jnp.int32)


def apply(
    visits: jax.Array, transitions: jaxdqn.Transition, params: Any, *, power: float = 0.5
) -> tuple[jax.Array, jax.Array]:
    """One step of all the run's environments: the new counts, and a bonus for each."""
    position, velocity = transitions.next_state
    x = (position - params.min_position) / (params.max_position - params.min_position)
    v = (velocity / params.max_speed + 1) / 2
    cell = tuple(jnp.clip((share * CELLS).astype(int), 0, CELLS - 1) for share in (x, v))
    visits = visits.at[cell].add(1)
    return visits, visits[cell] ** -power
