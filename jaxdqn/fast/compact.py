"""Proof that an observation holds only whole numbers from 0 to 255, so that bytes lose nothing.

Many tasks draw a picture of flags and return it as floats, which would fill four times the replay.
The proof reads the traced function: it never rests on the values that some episodes showed.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

ALL, FIRST = slice(None), slice(1)
# Operations that only move numbers about, and those of their inputs that the numbers come from.
MOVES = {
    **dict.fromkeys(("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "tile"), FIRST),
    **dict.fromkeys(("copy", "stop_gradient", "slice", "dynamic_slice"), FIRST),
    **dict.fromkeys(("concatenate", "stack", "pad", "max", "min"), ALL),
    "convert_element_type": FIRST,
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
}
# Every byte keeps its value in these.
ROOMY = tuple(map(jnp.dtype, ("float32", "float64", "int32", "int64", "uint32")))


def holds_bytes(function: Callable[..., Any], *args: Any) -> bool:
    """Whether every array that `function` returns does, whatever the values of `args`."""
    traced = jax.make_jaxpr(function)(*args)
    return all(_results(traced, [False] * len(traced.in_avals)))


def _are_bytes(values: Any) -> bool:
    is_number = getattr(values, "dtype", jnp.dtype("float32")) in ROOMY
    return is_number and bool(np.isin(values, np.arange(256)).all())


def _results(traced: Any, given: list[bool]) -> list[bool]:
    """Which results of a closed jaxpr are proved to be bytes, if the `given` inputs are."""
    jaxpr = traced.jaxpr
    proved = dict(zip(jaxpr.invars, given, strict=True))
    proved |= zip(jaxpr.constvars, map(_are_bytes, traced.consts), strict=True)

    def known(var: Any) -> bool:
        if var.aval.dtype in (jnp.uint8, bool):
            return True
        found = _are_bytes(var.val) if isinstance(var, core.Literal) else proved.get(var, False)
        return found and var.aval.dtype in ROOMY

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, list(map(known, equation.invars))
        if name == "jit":
            proved |= zip(equation.outvars, _results(equation.params["jaxpr"], inputs), strict=True)
        elif name in MOVES and equation.params.get("update_jaxpr") is None:  # or it is `apply`
            proved[equation.outvars[0]] = all(inputs[MOVES[name]])
    return list(map(known, jaxpr.outvars))
