"""Proportional prioritized replay (Schaul et al., 2016) on a wide sum tree.

Sampling and updating touch `batch × FANOUT × depth` numbers, whatever the capacity.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.replay.rows import RowFormat
from jaxdqn.agent.replay.uniform import Arrival, Replay, Scheme, uniform
from jaxdqn.fast import noise
from jaxdqn.settings.config import Hyper
from jaxdqn.settings.schedule import ceil_div

FANOUT = 16
FLOOR = 1e-5  # added to |TD error|, so that every transition can be drawn again

Tree = tuple[jax.Array, ...]  # levels from the leaves up, each [nodes, FANOUT]; the last has 1 node


class Priorities(NamedTuple):
    tree: Tree
    highest: jax.Array  # so far; given to new transitions


def empty_tree(capacity: int) -> Tree:
    sizes = [ceil_div(capacity, FANOUT)]
    while sizes[-1] > 1:
        sizes.append(ceil_div(sizes[-1], FANOUT))
    return tuple(jnp.zeros((size, FANOUT), jnp.float32) for size in sizes)


def _children(level: jax.Array, nodes: jax.Array) -> jax.Array:
    return level.at[nodes].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _product(a: jax.Array, b: np.ndarray) -> jax.Array:
    """Sums as products, which are faster than reductions this small."""
    return jnp.matmul(a, b.astype(np.float32), precision="highest")


def assign(tree: Tree, slots: jax.Array, values: jax.Array) -> Tree:
    """Set the priorities of `slots`. Sums are recomputed, not adjusted, so no error builds up."""
    levels: list[jax.Array] = []
    for level in tree:
        if levels and len(levels[-1]) <= len(slots):  # few nodes: summing all is less work
            sums = _product(levels[-1], np.ones(FANOUT))
            levels.append(jnp.pad(sums, (0, level.size - len(sums))).reshape(level.shape))
            continue
        if levels:
            values = _product(_children(levels[-1], slots), np.ones(FANOUT))
        flat = level.ravel().at[slots].set(values, mode="promise_in_bounds")
        levels.append(flat.reshape(level.shape))
        slots = slots // FANOUT
    return tuple(levels)


def find(tree: Tree, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slots at `shares` of the cumulative priority, and their priorities."""
    mass = shares * tree[-1].sum()
    nodes = jnp.zeros(len(shares), jnp.int32)
    lanes = jnp.arange(FANOUT, dtype=jnp.int32)
    for level in reversed(tree):
        children = _children(level, nodes)
        before = _product(children, np.triu(np.ones((FANOUT, FANOUT)), 1))
        # The last child with any priority that starts by `mass`: never an empty one by rounding.
        child = jnp.where((children > 0) & (before <= mass[:, None]), lanes, 0).max(axis=1)
        mass -= jnp.take_along_axis(before, child[:, None], 1, mode="promise_in_bounds")[:, 0]
        nodes = nodes * FANOUT + child
    return nodes, _children(tree[0].ravel(), nodes)


def prioritized(capacity: int, format: RowFormat) -> Scheme:
    ring = uniform(capacity, format)

    def init(hyper: Hyper) -> Replay:
        return ring.init(hyper)._replace(extra=Priorities(empty_tree(capacity), jnp.float32(1)))

    def add(replay: Replay, arrival: Arrival, offered: jax.Array, hyper: Hyper) -> Replay:
        tree, highest = replay.extra
        slots = (jnp.maximum(offered, 0) + jnp.arange(len(arrival.rows.numbers))) % capacity
        tree = assign(tree, slots, jnp.full(len(slots), highest))
        return ring.add(replay, arrival, offered, hyper)._replace(extra=Priorities(tree, highest))

    def sample(
        replay: Replay, offered: jax.Array, bits: jax.Array, progress: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, jax.Array]:
        strata = jnp.arange(len(bits), dtype=jnp.float32)
        slots, priority = find(replay.extra.tree, (strata + noise.unit(bits)) / len(bits))
        beta = hyper.priority_beta + progress * (1 - hyper.priority_beta)
        return slots, (priority.min() / priority) ** beta  # the batch's largest weight is 1

    def feedback(
        replay: Replay, slots: jax.Array, td_error: jax.Array, ready: jax.Array, hyper: Hyper
    ) -> Replay:
        tree, highest = replay.extra
        priority = jnp.where(ready, (jnp.abs(td_error) + FLOOR) ** hyper.priority_alpha, highest)
        extra = Priorities(assign(tree, slots, priority), jnp.maximum(highest, priority.max()))
        return replay._replace(extra=extra)

    return Scheme(init, add, sample, feedback)
