"""A pgx game against a random player: python -m jaxdqn.sweep --env examples/pgx_tic_tac_toe.py"""

from collections import namedtuple

import jax
import pgx

GAME = pgx.make("tic_tac_toe")
NUM_ACTIONS = GAME.num_actions
Params = namedtuple("Params", "max_steps", defaults=[5])


def reset(key: jax.Array, params: Params) -> pgx.State:
    return GAME.init(key)


def step(key: jax.Array, state: pgx.State, action: jax.Array, params: Params) -> tuple:
    moved = GAME.step(state, action)
    after = GAME.step(moved, jax.random.categorical(key, jax.numpy.log(moved.legal_action_mask)))
    return after, (moved.rewards + after.rewards)[state.current_player], after.terminated


def observe(state: pgx.State, params: Params) -> jax.Array:
    return state.observation


def legal(state: pgx.State, params: Params) -> jax.Array:
    return state.legal_action_mask
