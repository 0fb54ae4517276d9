"""Reward shaping: terms between the env and replay, shared with the audit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.types import Transition
from jaxdqn.settings.config import Hyper

Signal = Callable[[Any, Any, Hyper], jax.Array]  # (state, params, hyper)


def _scalar(value: Any, transition: Transition) -> jax.Array:
    """As precise as γ: float32 in training, and float64 in the audit."""
    return jnp.asarray(value, jnp.result_type(transition.gamma, jnp.float32)).reshape(())


class Stateless(NamedTuple):
    """The Shaping that applies `function(transition, params, hyper)` to each environment."""

    function: Callable[[Transition, Any, Hyper], Any]

    def term(self, transition: Transition, params: Any, hyper: Hyper) -> jax.Array:
        return _scalar(self.function(transition, params, hyper), transition)

    def init(self, params: Any, hyper: Hyper) -> None:
        return None

    def apply(
        self, memory: None, transitions: Transition, params: Any, hyper: Hyper
    ) -> tuple[None, jax.Array]:
        each = Transition(0, 0, 0, 0, None, None)  # type: ignore[arg-type]
        return None, jax.vmap(lambda t: self.term(t, params, hyper), (each,))(transitions)


def built_in(signals: Sequence[Signal]) -> Stateless:
    """None, bonus or potential on any of `signals`, as `hyper` says at run time."""

    def bonus(f: Callable[[Any], Any], t: Transition) -> jax.Array:
        return _scalar(f(t.next_state), t)

    def potential(f: Callable[[Any], Any], t: Transition) -> jax.Array:
        return t.gamma * jnp.where(t.terminated, 0, bonus(f, t)) - _scalar(f(t.state), t)

    def term(transition: Transition, params: Any, hyper: Hyper) -> jax.Array:
        bound = [partial(lambda f, state: f(state, params, hyper), f) for f in signals]
        terms = [partial(kind, f) for kind in (bonus, potential) for f in bound]
        index = jnp.where(
            hyper.shaping > 0, 1 + (hyper.shaping - 1) * len(signals) + hyper.signal, 0
        )
        return jax.lax.switch(index, [partial(_scalar, 0), *terms], transition)

    return Stateless(term)
