"""Operations in the forms that XLA can emit, and emit well, inside a single CPU kernel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdqn.fast.batching import at, row_major
from jaxdqn.fast.layers import THIN, written_out
from jaxdqn.fast.layout import KERNEL_FEATURES, KERNEL_WIDTH
from jaxdqn.settings.schedule import ceil_div

# XLA tiles a product into registers up to NARROW × LONG × LONG, or LONG × LONG × NARROW.
# Beyond that it emits a plain nested loop.
NARROW, LONG = 32, 128
# The smallest of a product's three matrices; beyond it XLA's library is faster.
MAX_FACE = KERNEL_WIDTH**2
MAX_PIECES = 4 * KERNEL_FEATURES // LONG  # of one product; each is code of its own


def as_call(function: Callable[..., Any], **attributes: str) -> Callable[..., Any]:
    """`function` as a call that XLA does not inline."""
    from jax.experimental.scheduling_groups import xla_metadata_call  # in xla.RELEASES

    return xla_metadata_call(function, inlineable="false", **attributes)


def barrier(*values: jax.Array) -> Any:
    """Nothing fuses across a call. XLA drops its own barriers before it fuses."""
    return as_call(lambda *same: same)(*values)


def _sizes(a: Any, b: Any, dimension_numbers: Any) -> tuple[int, int, int]:
    depth = math.prod(a.shape[axis] for axis in dimension_numbers[0][0])
    return a.size // max(depth, 1), depth, b.size // max(depth, 1)


def pays(a: Any, b: Any, dimension_numbers: Any) -> bool:
    """Whether a product of these shapes is about as fast in a kernel as outside, or faster."""
    rows, depth, columns = _sizes(a, b, dimension_numbers)
    if batch := dimension_numbers[1][0]:  # one small product for each environment, at most
        return rows * depth * columns <= 2**10 * math.prod(a.shape[axis] for axis in batch) ** 2
    if 1 in (rows, columns) or depth <= THIN:
        return True
    pieces = ceil_div(rows, NARROW) * ceil_div(depth, LONG) * ceil_div(columns, LONG)
    return math.prod(sorted((rows, depth, columns))[:2]) <= MAX_FACE and pieces <= MAX_PIECES


def _tiled(a: jax.Array, b: jax.Array) -> jax.Array:
    (rows, depth), columns = a.shape, b.shape[1]
    if depth <= THIN:
        return written_out(*barrier(a, b))
    if depth > LONG:
        return _tiled(a[:, :LONG], b[:LONG]) + _tiled(a[:, LONG:], b[LONG:])
    if columns > LONG:
        return jnp.hstack([_tiled(a, b[:, i : i + LONG]) for i in range(0, columns, LONG)])
    if columns % 4:  # XLA would take the last columns one by one
        return _tiled(a, jnp.pad(b, ((0, 0), (0, -columns % 8))))[:, :columns]
    if rows <= NARROW or (rows <= LONG and columns <= NARROW):
        return a @ b
    (flat,) = barrier(a.ravel())  # only a flat slice is copied in whole vectors
    pieces = barrier(*jnp.split(flat, [*range(NARROW * depth, a.size, NARROW * depth)]))
    return jnp.vstack([piece.reshape(-1, depth) @ b for piece in pieces])


def product(
    a: jax.Array, b: jax.Array, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> jax.Array:
    """`dot_general` as plain `a @ b` on pieces that XLA tiles."""
    (inner_a, inner_b), (batch, _unused) = dimension_numbers
    rows, depth, columns = _sizes(a, b, dimension_numbers)
    if preferred_element_type is not None:
        a, b = a.astype(preferred_element_type), b.astype(preferred_element_type)
    if batch or min(rows, columns) <= 1 or not depth:
        return lax.dot_general(a, b, dimension_numbers)
    a = jnp.moveaxis(a, inner_a, range(-len(inner_a), 0))
    b = jnp.moveaxis(b, inner_b, range(len(inner_b)))
    shape = a.shape[: a.ndim - len(inner_a)] + b.shape[len(inner_b) :]
    return _tiled(a.reshape(rows, depth), b.reshape(depth, columns)).reshape(shape)


def scatter(
    combine: Callable[[jax.Array, jax.Array], jax.Array],
    array: jax.Array,
    indices: jax.Array,
    updates: jax.Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: lax.GatherScatterMode,
    **_: Any,
) -> jax.Array:
    """A loop of slice writes, one for each index."""
    if not updates.size:
        return array
    d, places = dimension_numbers, indices.shape[:-1]
    count, single = math.prod(places), (*d.inserted_window_dims, *d.operand_batching_dims)
    sizes = iter(updates.shape[axis] for axis in d.update_window_dims)
    window = [1 if axis in single else next(sizes) for axis in range(array.ndim)]
    updates = jnp.moveaxis(updates, d.update_window_dims, range(len(places), updates.ndim))
    updates, indices = updates.reshape(count, *window), indices.reshape(count, indices.shape[-1])

    def write(i: jax.Array, array: jax.Array) -> jax.Array:
        given = dict(zip(d.scatter_dims_to_operand_dims, at(indices, i), strict=True))
        for axis, own in zip(d.operand_batching_dims, d.scatter_indices_batching_dims, strict=True):
            given[axis] = i // math.prod(places[own + 1 :]) % places[own]
        start = [jnp.int32(given.get(axis, 0)) for axis in range(array.ndim)]
        old = lax.dynamic_slice(array, start, window, allow_negative_indices=False)
        new = combine(old, at(updates, i))
        if mode != lax.GatherScatterMode.CLIP:  # XLA drops these, even if promised there are none
            for axis in d.scatter_dims_to_operand_dims:
                inside = (start[axis] >= 0) & (start[axis] <= array.shape[axis] - window[axis])
                new = jnp.where(inside, new, old)
        return lax.dynamic_update_slice(array, new, start, allow_negative_indices=False)

    return lax.fori_loop(jnp.int32(0), jnp.int32(count), write, array)


def by_rows(*values: jax.Array) -> list[jax.Array]:
    """A barrier outside a kernel, whose results are stored row by row.

    XLA's own lets a transposition through as a layout, and every user then reads in strides.
    """
    stored = lax.optimization_barrier(values)
    return lax.optimization_barrier(
        [row_major(x) if x.ndim > 1 and x.dtype == jnp.float32 else x for x in stored]
    )


def library_product(
    a: jax.Array, b: jax.Array, *, dimension_numbers: Any, **given: Any
) -> jax.Array:
    """Outside a kernel. XLA's fast library takes no product whose left side is transposed.

    A gradient's `a.T @ b` is transposed afterwards, which cancels the transposition here. Of
    `a @ b.T` the library copies the right side, which should then be the smaller.
    """
    product = partial(lax.dot_general_p.bind, **given)
    matrices = (a.ndim, b.ndim) == (2, 2)
    if matrices and dimension_numbers == (((0,), (0,)), ((), ())):
        a, b = by_rows(a, b)
        return product(*by_rows(b.T), a, dimension_numbers=(((1,), (0,)), ((), ()))).T
    if matrices and dimension_numbers == (((1,), (1,)), ((), ())) and len(a) < len(b) < a.shape[1]:
        return lax.optimization_barrier(product(b, a, dimension_numbers=dimension_numbers)).T
    return product(a, b, dimension_numbers=dimension_numbers)


OUTSIDE: dict[str, Callable[..., Any]] = {
    "dot_general": library_product,
    "optimization_barrier": by_rows,
}
RULES: dict[str, Callable[..., Any]] = {
    "dot_general": product,
    "optimization_barrier": barrier,
    "scatter": partial(scatter, lambda old, new: new),
    "scatter-add": partial(scatter, jnp.add),
    "scatter-sub": partial(scatter, jnp.subtract),
    "scatter-mul": partial(scatter, jnp.multiply),
    "scatter-min": partial(scatter, jnp.minimum),
    "scatter-max": partial(scatter, jnp.maximum),
    # XLA takes these for cheap, and would repeat them for each field of an environment's state.
    "cos": lambda x, **_: barrier(lax.cos(x)),
    "sin": lambda x, **_: barrier(lax.sin(x)),
}
