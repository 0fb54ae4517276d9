"""Small tasks whose answers are known, in the forms that authors write them."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp


def plain(max_steps=6, **names):
    """By default a walk along five cells at -1 a step. A name given as None is left out."""
    limit = max_steps

    class Params(NamedTuple):
        max_steps: int = limit

    def step(key, x, action, params):
        x = jnp.clip(x + 2 * action - 1, 0, 4)
        return x, -1.0, x == 4

    usual = {
        "Params": Params,
        "NUM_ACTIONS": 2,
        "reset": lambda key, params: jax.random.randint(key, (), 0, 4),
        "step": step,
        "observe": lambda x, params: jnp.float32(x)[None],
    }
    return SimpleNamespace(**{k: x for k, x in (usual | names).items() if x is not None})


def shift(shows_clock=True, **names):
    """Three steps, each paying 1 + the action."""
    return plain(
        3,
        reset=lambda key, params: jnp.int32(0),
        step=lambda key, t, action, params: (t + 1, 1.0 + action, False),
        observe=lambda t, params: jnp.stack([t * shows_clock / 3, 1.0]),
        **names,
    )


def quiz(**names):
    """Name the parity of an id below 12, four times."""

    def draw(key, params):
        return jax.random.randint(key, (), 0, 12)

    def step(key, x, action, params):
        return draw(key, params), jnp.float32(action == x % 2), False

    return plain(4, **{"reset": draw, "step": step, "observe": lambda x, params: x} | names)


class Stall(NamedTuple):
    sold_out: jax.Array
    key: jax.Array


def market():
    """All that a task can declare at once: a dict with an id, a mask, real actions, and a key.

    Bid -1, 0 or 1, four times, and earn the bid. One of them is barred, and would pay 100.
    """

    def reset(key, params):
        return Stall(jax.random.randint(key, (), 0, 3), key)

    def step(key, state, bid, params):
        return reset(key, params), jnp.where(bid == state.sold_out - 1, 100.0, bid), False

    return plain(
        4,
        NUM_ACTIONS=None,
        ACTION_RANGE=(-1, 1),
        OBS_CATEGORIES={"barred": 3, "noise": (0, 0)},
        reset=reset,
        step=step,
        observe=lambda s, params: {"noise": jax.random.normal(s.key, (2,)), "barred": s.sold_out},
        legal=lambda state, params: jnp.arange(3) != state.sold_out,
    )


class Foreign:
    """No base class and no Params. Earns the sum of its action for five steps, by its own clock."""

    def __init__(self, space, params=None):
        self.space, self.default_params = space, params

    def action_space(self):
        return self.space

    def reset_env(self, key, params):
        return jnp.zeros(1), jnp.int32(0)

    def step_env(self, key, t, action, params):
        earned = sum(jnp.sum(x) for x in jax.tree.leaves(action))
        return jnp.zeros(1), t + 1, jnp.float32(earned), t + 1 >= 5, {}
