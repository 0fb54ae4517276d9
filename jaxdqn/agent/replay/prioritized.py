"""Proportional prioritized replay (Schaul et al., 2016) on a sum tree.

In a level of n nodes, the children of node i are i and i + n of the level below, so a whole level
is the sum of two halves. Only the large levels are stored; the others are summed for each sample.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.replay.rows import RowFormat
from jaxdqn.agent.replay.uniform import Arrival, Replay, Scheme, uniform
from jaxdqn.fast import noise
from jaxdqn.fast.batching import apart, settled
from jaxdqn.settings.config import Hyper

SUMMED = 8192  # nodes, up to which summing a level is less work than keeping it up to date
FLOOR = 1e-5  # added to |TD error|, so that every transition can be drawn again

Tree = tuple[jax.Array, ...]  # levels from the leaves up, each half of the one before


class Priorities(NamedTuple):
    tree: Tree
    highest: jax.Array  # so far; given to new transitions


def empty_tree(capacity: int) -> Tree:
    sizes = [1 << (capacity - 1).bit_length()]
    while sizes[-1] > SUMMED:
        sizes.append(sizes[-1] // 2)
    return tuple(jnp.zeros(size, jnp.float32) for size in sizes)


def _at(level: jax.Array, nodes: jax.Array) -> jax.Array:
    return level.at[nodes].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _power(x: jax.Array, exponent: jax.Array) -> jax.Array:
    return jnp.exp(exponent * jnp.log(x))  # `**` does not vectorise


def assign(tree: Tree, slots: jax.Array, values: jax.Array) -> Tree:
    """Set the priorities of `slots`. Sums are recomputed, not adjusted, so no error builds up."""
    levels: list[jax.Array] = []
    for level in tree:
        if levels:
            slots &= len(level) - 1
            values = _at(levels[-1], slots) + _at(levels[-1], slots + len(level))
        levels.append(level.at[slots].set(values, mode="clip", wrap_negative_indices=False))
    return tuple(levels)


def find(tree: Tree, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slots at `shares` of the priorities summed in the tree's order, and their own."""
    levels = list(tree)
    while len(levels[-1]) > 1:
        levels.append(apart(jnp.add(*jnp.split(levels[-1], 2))))
    mass, nodes = shares * levels.pop(), jnp.zeros(len(shares), jnp.int32)
    for level in reversed(levels):
        first = apart(_at(level, nodes))
        second = mass >= first
        mass, nodes = apart(
            (mass - jnp.where(second, first, 0), nodes + second * (len(level) // 2))
        )
    nodes = jnp.where(_at(tree[0], nodes) > 0, nodes, 0)  # rounding can lead to an empty slot
    return settled((nodes, _at(tree[0], nodes)))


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
        return slots, _power(priority.min() / priority, beta)  # the batch's largest weight is 1

    def feedback(
        replay: Replay, slots: jax.Array, td_error: jax.Array, ready: jax.Array, hyper: Hyper
    ) -> Replay:
        tree, highest = replay.extra
        priority = jnp.where(
            ready, _power(jnp.abs(td_error) + FLOOR, hyper.priority_alpha), highest
        )
        extra = Priorities(assign(tree, slots, priority), jnp.maximum(highest, priority.max()))
        return replay._replace(extra=extra)

    return Scheme(init, add, sample, feedback)
