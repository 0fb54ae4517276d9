"""A first-in, first-out ring, sampled uniformly, and the shape that every scheme shares."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.hyper import Hyper
from jaxdqn.fast import noise
from jaxdqn.fast.batching import write_rows


class Replay(NamedTuple):
    rows: jax.Array  # [capacity, width]
    extra: Any = None  # the scheme's own state


class Arrival(NamedTuple):
    """One transition from each environment."""

    rows: jax.Array  # [envs, width]
    last: jax.Array  # [envs]: it ends its episode
    episode_return: jax.Array  # [envs]
    lottery: jax.Array  # [envs], uniform in [0, 1)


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


def write(ring: jax.Array, new: jax.Array, offered: jax.Array) -> jax.Array:
    """Put `new` at the cursor. What arrives too early lands on slots that are written again."""
    cursor = jnp.maximum(offered, 0) % len(ring)
    if len(ring) % len(new) == 0:  # no write can wrap, so a slice will do
        return write_rows(ring, new, cursor)
    slots = (cursor + jnp.arange(len(new))) % len(ring)
    return ring.at[slots].set(new, unique_indices=True, mode="promise_in_bounds")


def uniform(capacity: int, width: int) -> Scheme:
    def init(hyper: Hyper) -> Replay:
        return Replay(jnp.zeros((capacity, width), jnp.float32))

    def add(replay: Replay, arrival: Arrival, offered: jax.Array, hyper: Hyper) -> Replay:
        return replay._replace(rows=write(replay.rows, arrival.rows, offered))

    def sample(replay: Replay, offered: jax.Array, bits: jax.Array, *_: Any) -> tuple:
        return noise.below(bits, jnp.clip(offered, 0, capacity)), 1.0

    return Scheme(init, add, sample)
