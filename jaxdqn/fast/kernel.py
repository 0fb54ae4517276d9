"""A whole function compiled as one CPU kernel.

XLA's CPU runtime launches every fused operation by itself, and most of the seventy in a training
step take less time than their launch. XLA can instead emit a call as one piece of machine code,
which of its own accord it does only for tiny loops. Such code cannot call on the runtime, so it
is limited to plain arithmetic and small products.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxdqn.fast import convolution, rewrites, tracing, xla

# The attribute that asks for a kernel is internal to XLA, and an operation that the emitter lacks
# can abort the process. So only what tests/fast/test_kernel.py has passed on is allowed.
OPERATIONS = frozenset(
    """abs acos add add_any and argmax argmin asin atan atan2 bitcast_convert_type broadcast_in_dim
    ceil clamp concatenate convert_element_type copy cos cosh cumsum div dot_general dynamic_slice
    dynamic_update_slice eq erf erf_inv erfc exp expm1 floor gather ge gt integer_pow iota is_finite
    le log log1p logistic lt max min mul mulhi ne neg nextafter not optimization_barrier or pad pow
    reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt
    scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh
    slice split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose unstack xor
    random_bits random_fold_in random_seed random_split random_unwrap random_wrap
    le_to lt_to cond custom_jvp_call custom_vjp_call custom_vmap_call jit platform_index scan
    while""".split()  # noqa: SIM905
)


def _obstacle(equation: Any) -> str:
    name, inputs = equation.primitive.name, [var.aval for var in equation.invars]
    if name not in OPERATIONS:
        return f"it uses the operation {name}"
    if name == "scatter" and equation.params["update_jaxpr"] is not None:
        return "it uses .at[].apply"  # which `rewrites.scatter` would take for `set`
    if convolution.is_large(equation):
        return "its convolution is faster outside one"
    kinds = {aval.dtype for aval in inputs} | {var.aval.dtype for var in equation.outvars}
    for kind in kinds - {jnp.dtype(jnp.float32), jnp.dtype(jnp.int32)}:
        if name == "dot_general" or jnp.issubdtype(kind, jnp.inexact):
            return f"it uses {name} on {kind}"
    if name == "dot_general" and not rewrites.pays(
        inputs[0], inputs[1], equation.params["dimension_numbers"]
    ):
        a, b = ("×".join(map(str, aval.shape)) for aval in inputs)
        return f"its product of {a} and {b} is faster outside one"
    return ""


def obstacle(jaxpr: Any) -> str:
    """Why `single` cannot compile `jaxpr`, or would not gain by it; empty if nothing."""
    if not xla.tested():
        return f"JAX {jax.__version__} has not been tested with it"
    if os.environ.get("JAXDQN_KERNEL") == "0":
        return "JAXDQN_KERNEL is 0"
    return next(filter(None, map(_obstacle, tracing.equations(jaxpr))), "")


def single(jaxpr: Any) -> Callable[..., list[jax.Array]]:
    """A closed jaxpr with no `obstacle`, as a function to `jit` with `xla.cpu_options`."""
    function = core.jaxpr_as_fun(tracing.applied(rewrites.RULES, jaxpr, cpu_only=True))

    def call(*args: jax.Array) -> list[jax.Array]:
        # The emitter aborts on an input that optimisation has left unused. A barrier uses them
        # all, except empty ones, which XLA turns into constants.
        def kernel(*filled: jax.Array) -> list[jax.Array]:
            kept = iter(rewrites.barrier(*filled))
            return function(*(next(kept) if x.size else jnp.zeros(x.shape, x.dtype) for x in args))

        return rewrites.as_call(kernel, xla_cpu_small_call="true")(*(x for x in args if x.size))

    return call


class Prepared(NamedTuple):
    function: Callable[..., Any]  # to `jit`
    options: dict[str, Any]  # for the compiler
    obstacle: str


def for_cpu(function: Callable[..., Any], *args: Any) -> Prepared:
    """`function` for arguments of these shapes, as one kernel unless there is an obstacle."""
    jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*args)
    reason = obstacle(jaxpr.jaxpr)
    flat = core.jaxpr_as_fun(tracing.applied(rewrites.OUTSIDE, jaxpr)) if reason else single(jaxpr)

    def program(*args: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(result), flat(*jax.tree.leaves(args)))

    return Prepared(program, xla.cpu_options(not reason), reason)


class Jitted:
    """As `jax.jit` for a function of trees of arrays, but on CPU as one kernel where that suits.

    After a call, `obstacle` says why it was not one, and is empty if it was.
    """

    def __init__(self, function: Callable[..., Any], donate_argnums: Any = ()) -> None:
        self.function, self.donate, self.obstacle = function, donate_argnums, ""
        self._programs: dict[Any, tuple[Callable[..., Any], str]] = {}

    def __call__(self, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            self.obstacle = "it was called within another jit, vmap or grad"
            return self.function(*args)
        if (key := (structure, *map(jax.typeof, leaves))) not in self._programs:
            made = Prepared(self.function, {}, "the kernel is for a CPU")
            made = for_cpu(self.function, *args) if jax.default_backend() == "cpu" else made
            jitted = jax.jit(
                made.function, donate_argnums=self.donate, compiler_options=made.options
            )
            self._programs[key] = jitted, made.obstacle
        program, self.obstacle = self._programs[key]
        if self.donate != () and len({id(leaf) for leaf in leaves}) < len(leaves):
            last = {id(leaf): i for i, leaf in enumerate(leaves)}  # an array is donated only once
            own = [
                x if last[id(x)] == i or not isinstance(x, jax.Array) else x.copy()
                for i, x in enumerate(leaves)
            ]
            args = jax.tree.unflatten(structure, own)
        return program(*args)
