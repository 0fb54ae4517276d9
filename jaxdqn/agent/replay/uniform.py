"""A first-in, first-out ring, sampled uniformly, and the shape that every scheme shares."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.replay.rows import RowFormat, Rows
from jaxdqn.agent.types import Episode
from jaxdqn.fast import noise
from jaxdqn.fast.batching import write_rows
from jaxdqn.settings.config import Hyper


class Replay(NamedTuple):
    rows: Rows  # [capacity]
    extra: Any = None  # the scheme's own state


class Arrival(NamedTuple):
    """One transition from each environment, [envs]."""

    rows: Rows
    last: jax.Array  # it ends its episode
    episode: Episode | None


class Scheme(NamedTuple):
    """`offered` counts the transitions that arrived before. It comes from the run's clock, so
    that the cursor is the same in all runs. While it is negative, arrivals are not transitions.
    """

    init: Callable[[Hyper], Replay]
    add: Callable[[Replay, Arrival, jax.Array, Hyper], Replay]  # (…, offered, hyper)
    # (replay, offered, [batch] random words, progress, hyper) -> slots, importance weights
    sample: Callable[[Replay, jax.Array, jax.Array, jax.Array, Hyper], tuple[jax.Array, Any]]
    # (replay, slots, TD errors, ready, hyper)
    feedback: Callable[..., Replay] = lambda replay, *_: replay
    can_sample: Callable[[Replay], Any] = lambda replay: True


def _write(ring: jax.Array, new: jax.Array, offered: jax.Array) -> jax.Array:
    """Put `new` at the cursor. What arrives too early lands on slots that are written again."""
    return write_rows(
        ring, new, jnp.maximum(offered, 0) % len(ring), wraps=len(ring) % len(new) > 0
    )


def uniform(capacity: int, format: RowFormat) -> Scheme:
    def init(hyper: Hyper) -> Replay:
        return Replay(format.zeros(capacity))

    def add(replay: Replay, arrival: Arrival, offered: jax.Array, hyper: Hyper) -> Replay:
        write = partial(_write, offered=offered)
        return replay._replace(rows=jax.tree.map(write, replay.rows, arrival.rows))

    def sample(replay: Replay, offered: jax.Array, bits: jax.Array, *_: Any) -> tuple:
        return noise.below(bits, jnp.clip(offered, 0, capacity)), 1.0

    return Scheme(init, add, sample)
