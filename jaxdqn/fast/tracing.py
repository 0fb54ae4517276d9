"""What a function needs, found by tracing it, so that nothing else is computed for it."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr


def reads(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """For each array in the tree `first`, whether the result is computed from it."""
    jaxpr, structure = jax.make_jaxpr(function)(first, *others).jaxpr, jax.tree.structure(first)
    used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    return jax.tree.unflatten(structure, used[: len(jax.tree.leaves(first))])
