"""A whole function compiled as one CPU kernel.

XLA's CPU runtime launches every fused operation by itself, and most of the seventy in a training
step take less time than their launch. XLA can instead emit a call as one piece of machine code,
which of its own accord it does only for tiny loops. Such code cannot call on the runtime, so it
is limited to plain arithmetic and small products.
"""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxdqn.fast import rewrites, xla

# The attribute that asks for a kernel is internal to XLA, and an operation that the emitter lacks
# can abort the process. So only what tests/fast/test_kernel.py has passed on is allowed.
OPERATIONS = frozenset(
    """abs acos add add_any and argmax argmin asin atan atan2 bitcast_convert_type broadcast_in_dim
    ceil clamp concatenate convert_element_type copy cos cosh cumsum div dot_general dynamic_slice
    dynamic_update_slice eq erf erf_inv erfc exp expm1 floor gather ge gt integer_pow iota is_finite
    le log log1p logistic lt max min mul mulhi ne neg nextafter not optimization_barrier or pad pow
    reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt
    scatter scatter-add select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh
    slice split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose unstack xor
    random_bits random_fold_in random_seed random_split random_unwrap random_wrap
    le_to lt_to cond custom_jvp_call custom_vjp_call custom_vmap_call jit platform_index scan
    while""".split()  # noqa: SIM905
)


def enabled() -> bool:
    return xla.tested() and os.environ.get("JAXDQN_KERNEL") != "0"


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


def _suits(equation: Any) -> bool:
    name, inputs = equation.primitive.name, [var.aval for var in equation.invars]
    if name not in OPERATIONS:
        return False
    kinds = {aval.dtype for aval in inputs} | {var.aval.dtype for var in equation.outvars}
    if any(kind != jnp.float32 and jnp.issubdtype(kind, jnp.inexact) for kind in kinds):
        return False
    if name == "dot_general":
        plain = all(kind in (jnp.float32, jnp.int32) for kind in kinds)
        return plain and rewrites.pays(inputs[0], inputs[1], equation.params["dimension_numbers"])
    return True


def suits(jaxpr: Any) -> bool:
    """Whether `single` can compile `jaxpr`, and gains by it."""
    return enabled() and all(map(_suits, equations(jaxpr)))


def _rewritten(value: Any) -> Any:
    """A jaxpr, or any parameter of an equation, with `rewrites` applied throughout."""
    if type(value) is tuple:
        return tuple(map(_rewritten, value))
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_replacement(equation) for equation in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr))
    return value


def _replacement(equation: Any) -> Any:
    if (branch := _cpu_branch(equation)) is not None:  # the others may not suit
        branches = (_rewritten(branch),) * len(equation.params["branches"])
        return equation.replace(params=equation.params | {"branches": branches})
    rule = rewrites.RULES.get(equation.primitive.name)
    if rule is None:
        return equation.replace(params={k: _rewritten(x) for k, x in equation.params.items()})
    new = _traced(rule, *(var.aval for var in equation.invars), **equation.params)
    return new.replace(invars=equation.invars, outvars=equation.outvars)


@lru_cache(1024)
def _traced(rule: Callable[..., Any], *shapes: Any, **params: Any) -> Any:
    """`rule` as one equation."""
    (equation,) = jax.make_jaxpr(jax.jit(partial(rule, **params)))(*shapes).eqns
    return equation


def single(jaxpr: Any) -> Callable[..., list[jax.Array]]:
    """A closed jaxpr that `suits`, as a function to `jit` with `xla.cpu_options`."""
    function = core.jaxpr_as_fun(_rewritten(jaxpr))

    def call(*args: jax.Array) -> list[jax.Array]:
        # The emitter aborts on an input that optimisation has left unused. A barrier uses them
        # all, except empty ones, which XLA turns into constants.
        def kernel(*filled: jax.Array) -> list[jax.Array]:
            kept = iter(rewrites.barrier(*filled))
            return function(*(next(kept) if x.size else jnp.zeros(x.shape, x.dtype) for x in args))

        return rewrites.as_call(kernel, xla_cpu_small_call="true")(*(x for x in args if x.size))

    return call


def for_cpu(function: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    """`function` for arguments of these shapes, as one kernel if that suits it, and its options."""
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*args)
    as_kernel = suits(jaxpr.jaxpr)
    flat = single(jaxpr) if as_kernel else core.jaxpr_as_fun(jaxpr)

    def program(*args: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(result), flat(*jax.tree.leaves(args)))

    return program, xla.cpu_options(as_kernel)
