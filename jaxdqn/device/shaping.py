"""Reward shaping: a pure function between the env and replay, shared with the audit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.device.hyper import Hyper
from jaxdqn.device.task import Signal
from jaxdqn.settings.config import SHAPINGS


class Transition(NamedTuple):
    """What a shaping function is given: one step of one environment."""

    state: Any
    action: jax.Array
    next_state: Any
    terminated: jax.Array
    gamma: jax.Array


Shaping = Callable[[Transition, Any, Hyper], jax.Array]  # the term added to the reward


def _scalar(value: Any) -> jax.Array:
    return jnp.asarray(value, jnp.float32).reshape(())


def built_in(signals: Sequence[Signal]) -> Shaping:
    """None, bonus or potential on any of `signals`, as `hyper` says at run time."""

    def signal(state: Any, params: Any, index: jax.Array) -> jax.Array:
        value = jnp.float32(0)
        for i, f in enumerate(signals):
            value = jnp.where(index == i, _scalar(f(state, params)), value)
        return value

    def term(transition: Transition, params: Any, hyper: Hyper) -> jax.Array:
        before = signal(transition.state, params, hyper.signal)
        after = signal(transition.next_state, params, hyper.signal)
        potential = jnp.where(transition.terminated, 0, transition.gamma * after) - before
        bonus = jnp.where(hyper.shaping == SHAPINGS.index("bonus"), after, 0)
        return hyper.coef * jnp.where(
            hyper.shaping == SHAPINGS.index("potential"), potential, bonus
        )

    return term


def custom(function: Callable[[Transition, Any], Any]) -> Shaping:
    """The user's own function, times the coefficient."""
    return lambda transition, params, hyper: hyper.coef * _scalar(function(transition, params))
