"""Traced functions: what they need, and the same with some operations in other forms."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

Rules = dict[str, Callable[..., Any]]  # by a primitive's name; each takes its inputs and parameters


def reads(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """For each array in the tree `first`, whether the result is computed from it."""
    jaxpr, structure = jax.make_jaxpr(function)(first, *others).jaxpr, jax.tree.structure(first)
    used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    return jax.tree.unflatten(structure, used[: len(jax.tree.leaves(first))])


def _cpu_branch(equation: Any) -> Any:
    """Of a `platform_dependent`; None for any other equation."""
    listed = equation.params.get("branches_platforms") or ()
    chosen = (i for i, platforms in enumerate(listed) if platforms is None or "cpu" in platforms)
    return next((equation.params["branches"][i] for i in chosen), None)


def equations(jaxpr: Any) -> Iterator[Any]:
    """Those that run on CPU, at every depth."""
    for equation in jaxpr.eqns:
        yield equation
        branch = _cpu_branch(equation)
        for inner in core.jaxprs_in_params(equation.params) if branch is None else [branch]:
            yield from equations(inner)


@lru_cache(1024)
def _traced(rule: Callable[..., Any], *shapes: Any, **params: Any) -> Any:
    """`rule` as one equation."""
    (equation,) = jax.make_jaxpr(jax.jit(partial(rule, **params)))(*shapes).eqns
    return equation


def applied(rules: Rules, jaxpr: Any, cpu_only: bool = False) -> Any:
    """`jaxpr` with `rules` applied throughout. `cpu_only` drops the branches of other platforms."""
    done: dict[int, Any] = {}  # a function that is called twice stays one, and is lowered once

    def within(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(within, value))
        if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            return value
        if id(value) not in done:
            if isinstance(value, core.Jaxpr):
                done[id(value)] = value.replace(eqns=list(map(replacement, value.eqns)))
            else:
                done[id(value)] = value.replace(jaxpr=within(value.jaxpr))
        return done[id(value)]

    def replacement(equation: Any) -> Any:
        if cpu_only and (branch := _cpu_branch(equation)) is not None:
            branches = (within(branch),) * len(equation.params["branches"])
            return equation.replace(params=equation.params | {"branches": branches})
        if (rule := rules.get(equation.primitive.name)) is None:
            return equation.replace(params={k: within(x) for k, x in equation.params.items()})
        new = _traced(rule, *(var.aval for var in equation.invars), **equation.params)
        return new.replace(invars=equation.invars, outvars=equation.outvars)

    return within(jaxpr)


def rewritten(function: Callable[..., Any], rules: Rules) -> Callable[..., Any]:
    """A function of trees of arrays, with `rules` applied."""

    def same(*args: Any) -> Any:
        jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*args)
        flat = core.jaxpr_as_fun(applied(rules, jaxpr))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(result), flat)

    return same
