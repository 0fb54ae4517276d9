"""Control flow and indexing that stay cheap on a CPU, on a GPU and under `vmap` over runs.

Under `vmap`, a batched predicate makes a loop select between whole states, replay included, and
a batched cursor turns a slice write into a scatter. These helpers keep such values unbatched.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax.custom_batching import custom_vmap
from jax.experimental.layout import Layout, with_layout_constraint

T = TypeVar("T")


@custom_vmap
def lockstep(counter: jax.Array) -> jax.Array:
    """A counter that is equal in all runs of a batch."""
    return counter


@lockstep.def_vmap
def _first_run(size: int, batched: list[bool], counter: jax.Array) -> tuple[jax.Array, bool]:
    return lockstep(counter[0] if batched[0] else counter), False


@custom_vmap
def in_any_run(flag: jax.Array) -> jax.Array:
    """Whether the scalar `flag` holds in any run of a batch."""
    return flag


@in_any_run.def_vmap
def _over_runs(size: int, batched: list[bool], flag: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_run(flag.any()), False


def write_rows(
    ring: jax.Array, rows: jax.Array, cursor: jax.Array, wraps: bool = False
) -> jax.Array:
    """`rows` into `ring` from `cursor` on. A slice does, unless the write `wraps` round the end."""
    if not wraps:
        return _write_slice(ring, rows, cursor)
    slots = (cursor + jax.numpy.arange(len(rows))) % len(ring)
    return ring.at[slots].set(rows, unique_indices=True, mode="promise_in_bounds")


def take_rows(ring: jax.Array, slots: jax.Array) -> jax.Array:
    """`ring[slots]`, with each column laid out along the batch, as the network reads it."""
    taken = ring.at[apart(slots)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return apart(apart(taken).T).T


def take_columns(ring: jax.Array, slots: jax.Array, first: int, end: int) -> jax.Array:
    """`ring[slots, first:end]`, which reads no other column and fuses with its user."""

    def row(slot: jax.Array) -> jax.Array:
        start, size = (slot, jax.numpy.int32(first)), (1, end - first)
        return jax.lax.dynamic_slice(ring, start, size, allow_negative_indices=False)[0]

    return jax.vmap(row)(apart(slots))


def at(tree: T, index: Any) -> T:
    """`x[index]` of each array, for an index that is not negative."""
    take = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda x: take(x, index), tree)


def row_major(x: jax.Array) -> jax.Array:
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


@custom_vmap
def _write_slice(ring: jax.Array, rows: jax.Array, cursor: jax.Array) -> jax.Array:
    """A slice write into [..., capacity, width]. JAX's own rule for `vmap` makes it a scatter."""
    ring = jax.lax.dynamic_update_slice_in_dim(ring, rows, cursor, -2, allow_negative_indices=False)
    if ring.ndim == 2:
        return ring
    # Left to choose, a GPU's compiler transposes the whole ring between one loop and the next.
    return jax.lax.platform_dependent(ring, cuda=row_major, default=lambda x: x)


@_write_slice.def_vmap
def _all_runs(size: int, batched: list[bool], *args: jax.Array) -> tuple[jax.Array, bool]:
    ring, rows, cursor = (
        x if has_runs else jax.lax.broadcast(x, (size,))
        for x, has_runs in zip(args, batched, strict=True)
    )
    return _write_slice(ring, rows, cursor[0]), True


@jax.jit  # traced once for each shape
def apart(values: T) -> T:
    """On CPU, compute `values` once and store them.

    Otherwise XLA works them out anew in each of their users, whose loops then do not vectorise.
    """
    return jax.lax.platform_dependent(values, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def pushed(queue: jax.Array, new: jax.Array) -> jax.Array:
    """`queue` without its first, and `new` at its end. Joined apart, wide rows are plain copies."""
    return jax.numpy.concatenate(apart((queue[1:], new[None])))


def settled(values: T) -> T:
    """`values`, computed once. Otherwise a GPU copies the old state, to redo them."""
    return jax.lax.optimization_barrier(values)


def when(needed: jax.Array, body: Callable[[jax.Array, T], T], state: T) -> T:
    """`body(needed, state)`, which must change nothing unless `needed`.

    Only a CPU gains by a branch. Within it `needed` is a constant, and the body's selects vanish.
    """
    yes = jax.numpy.bool_(True)
    run = jax.lax.platform_dependent(cpu=lambda: needed, default=lambda: yes)

    def taken(state: T) -> T:
        return body(jax.lax.platform_dependent(cpu=lambda: yes, default=lambda: needed), state)

    return jax.lax.cond(run, taken, lambda state: state, state)


def repeat(times: Any, body: Callable[[Any, T], T], state: T) -> T:
    """`fori_loop` from 0, with no loop at all around a single pass."""
    if isinstance(times, int) and times == 1:
        return body(0, state)
    return jax.lax.fori_loop(jax.numpy.int32(0), jax.numpy.int32(times), body, state)
