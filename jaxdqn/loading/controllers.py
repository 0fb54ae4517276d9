"""A hand-written controller, `f(state, params)`, as something that plays episodes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Given, Start, action_of
from jaxdqn.errors import InputError
from jaxdqn.loading import user_code
from jaxdqn.loading.conformance import described
from jaxdqn.settings.config import Hyper
from jaxdqn.settings.values import is_reference

USAGE = "A controller is f(state, params), and returns what step takes as its action."


def named(controllers: list[Any]) -> dict[str, Any]:
    """Each controller once, under a name of its own."""
    found: dict[str, Any] = {}
    for given in controllers:
        name = stem = given if isinstance(given, str) else getattr(given, "__name__", "controller")
        number = 1
        while found.setdefault(name, given) is not given and not isinstance(given, str):
            number += 1
            name = f"{stem} {number}"
    return found


def load(
    name: str, given: Any, problem: Problem, hyper: Hyper
) -> Callable[[Any, Start, Hyper], Any]:
    """A function from environments to their actions.

    A real input is held within its range, as an actuator would, and is not cut into levels.
    """
    if isinstance(given, str) and not is_reference(given):
        raise InputError(f"--controller takes file.py:name, not {given!r}.")
    function, task = user_code.load(given, {}) if isinstance(given, str) else given, problem.task
    if not callable(function):
        raise InputError(f"--controller {given!r} is not a function. {USAGE}")
    like = jax.eval_shape(lambda: action_of(task.actions, jnp.int32(0)))

    def one(state: Any, hyper: Hyper) -> Given:
        action = function(task.own_state(state), problem.params(hyper))
        if action is None:
            raise InputError(f"--controller {name} returns None. {USAGE}")
        every = action_of(task.actions, jnp.arange(task.num_actions, dtype=jnp.int32))
        valid = []

        def fitted(shape: Any, x: Any, known: jax.Array) -> jax.Array:
            x, real = jnp.asarray(x), jnp.issubdtype(shape.dtype, jnp.floating)
            if x.size != shape.size or (x.dtype.kind == "f" and not real):
                raise InputError(
                    f"--controller {name} must return {described(shape)}, not {described(x)}."
                )
            x = x.reshape(shape.shape).astype(shape.dtype)
            held = jnp.clip(x, known.min(axis=0), known.max(axis=0))
            valid.append(real | (held == x).all())
            return held

        return Given(jax.tree.map(fitted, like, action, every), jnp.stack(valid).all())

    with user_code.blame(f"--controller {name}", USAGE):
        jax.eval_shape(lambda h: one(task.reset(jax.random.key(0), task.params).state, h), hyper)
    return lambda _, now, hyper: jax.vmap(one, (0, None))(now.state, hyper)
