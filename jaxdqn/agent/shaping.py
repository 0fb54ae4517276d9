"""Reward shaping: a pure function between the env and replay, shared with the audit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.task import Signal


class Transition(NamedTuple):
    """What a shaping function is given: one step of one environment."""

    state: Any
    action: jax.Array
    next_state: Any
    terminated: jax.Array
    gamma: jax.Array


Shaping = Callable[[Transition, Any, Hyper], jax.Array]  # the term added to the reward


def _scalar(value: Any, transition: Transition) -> jax.Array:
    """As precise as γ: float32 in training, and float64 in the audit."""
    return jnp.asarray(value, jnp.result_type(transition.gamma, jnp.float32)).reshape(())


def built_in(signals: Sequence[Signal]) -> Shaping:
    """None, bonus or potential on any of `signals`, as `hyper` says at run time."""

    def bonus(f: Signal, transition: Transition, params: Any) -> jax.Array:
        return _scalar(f(transition.next_state, params), transition)

    def potential(f: Signal, transition: Transition, params: Any) -> jax.Array:
        after = jnp.where(transition.terminated, 0, bonus(f, transition, params))
        return transition.gamma * after - _scalar(f(transition.state, params), transition)

    def term(transition: Transition, params: Any, hyper: Hyper) -> jax.Array:
        # A switch, so that a run on CPU computes only its own signal.
        terms = [partial(kind, f, params=params) for kind in (bonus, potential) for f in signals]
        index = jnp.where(
            hyper.shaping > 0, 1 + (hyper.shaping - 1) * len(signals) + hyper.signal, 0
        )
        return hyper.coef * jax.lax.switch(index, [partial(_scalar, 0), *terms], transition)

    return term


def custom(function: Callable[[Transition, Any], Any]) -> Shaping:
    """The user's own function, times the coefficient."""
    return lambda transition, params, hyper: (
        hyper.coef * _scalar(function(transition, params), transition)
    )
