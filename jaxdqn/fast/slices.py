"""Large batches taken in slices on CPU, so that their activations stay in the cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

SLICE = 128


def map_rows(function: Callable[[Any], jax.Array], rows: Any) -> jax.Array:
    """`function(rows)`, for one that gives a number for each row. For use under `jit`."""
    count = len(jax.tree.leaves(rows)[0])

    def sliced(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, [(0, -count % SLICE)] + [(0, 0)] * (x.ndim - 1))
        return padded.reshape(-1, SLICE, *x.shape[1:])

    def in_slices(rows: Any) -> jax.Array:
        return jax.lax.map(function, jax.tree.map(sliced, rows)).ravel()[:count]

    if count <= SLICE:
        return function(rows)
    return jax.lax.platform_dependent(rows, cpu=in_slices, default=function)


def gradient(
    loss: Callable[[Any, Any], tuple], weights: Any, rows: Any, separable: bool = True
) -> tuple[Any, Any]:
    """`jax.grad(loss, has_aux=True)(weights, rows)`, for a sum over rows and an aux for each.

    Only a loss whose rows are `separable`, and do not see each other, is taken in slices.
    """
    count = len(jax.tree.leaves(rows)[0])
    size = next((n for n in range(SLICE, SLICE // 2, -1) if count % n == 0), count)

    def at_once(rows: Any) -> tuple[Any, Any]:
        return jax.grad(loss, has_aux=True)(weights, rows)

    def add(total: Any, some: Any) -> tuple[Any, Any]:
        part, by_row = at_once(some)
        return jax.tree.map(jnp.add, total, part), by_row

    def in_slices(rows: Any) -> tuple[Any, Any]:
        slices = jax.tree.map(lambda x: x.reshape(count // size, size, *x.shape[1:]), rows)
        total, by_row = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, weights), slices)
        return total, jax.tree.map(jnp.ravel, by_row)

    if size == count or not separable:
        return at_once(rows)
    return jax.lax.platform_dependent(rows, cpu=in_slices, default=at_once)
