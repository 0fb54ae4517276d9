"""A Jumanji task: python -m jaxdqn.sweep --env examples/jumanji_knapsack.py"""

from collections import namedtuple

import jax
from jumanji.environments.packing.knapsack import Knapsack, generator

NUM_ACTIONS = 8
TASK = Knapsack(generator.RandomGenerator(num_items=NUM_ACTIONS, total_budget=1.5))
Params = namedtuple("Params", "max_steps", defaults=[NUM_ACTIONS])


def reset(key: jax.Array, params: Params) -> tuple:
    state, first = TASK.reset(key)
    return state, first.observation


def step(key: jax.Array, state: tuple, action: jax.Array, params: Params) -> tuple:
    after, out = TASK.step(state[0], action)
    return (after, out.observation), out.reward, out.last()


def observe(state: tuple, params: Params) -> tuple:
    return state[1]


def legal(state: tuple, params: Params) -> jax.Array:
    return state[1].action_mask
