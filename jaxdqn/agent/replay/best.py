"""Best Experience Replay: whole episodes enter a first-in, first-out ring through a gate.

An episode passes if its unshaped return beats the worst of the best `ranking` returns so far
(a tie does not), and otherwise by lottery.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.replay.uniform import Arrival, Replay, Scheme, uniform
from jaxdqn.fast import noise
from jaxdqn.fast.batching import in_any_run
from jaxdqn.settings.schedule import ceil_div


class Gate(NamedTuple):
    ranks: jax.Array  # the best returns; +inf beyond `ranking`, so those places are never worst
    cursor: jax.Array
    size: jax.Array
    staged: jax.Array  # [envs, max_steps, width]: the episodes under way
    lengths: jax.Array  # [envs]


def rank_places(ranking: int) -> int:
    """The static room for a traced `ranking`: all usual lengths share one program."""
    return 1024 * ceil_div(ranking, 1024)


def offer(
    replay: Replay, episodes: jax.Array, lengths: jax.Array, arrival: Arrival, hyper: Hyper
) -> Replay:
    """Judge, in order, those of `episodes` [count, max_steps, width] that `arrival.last` marks."""
    capacity, gate = len(replay.rows), replay.extra
    steps = jnp.arange(episodes.shape[1], dtype=jnp.int32)

    def judge(carry: tuple) -> tuple:
        rows, ranks, cursor, size, waiting = carry
        i = jnp.argmax(waiting)
        score, worst = arrival.episode_return[i], jnp.argmin(ranks)
        ranked = waiting[i] & (score > ranks[worst])
        admitted = ranked | (waiting[i] & (arrival.lottery[i] < hyper.lottery))
        length = jnp.where(admitted, lengths[i], 0)
        fits = (steps < length) & (steps >= length - capacity)
        slots = jnp.where(fits, (cursor + steps) % capacity, capacity + steps)
        return (
            rows.at[slots].set(episodes[i], mode="drop", unique_indices=True),
            ranks.at[worst].set(jnp.where(ranked, score, ranks[worst])),
            (cursor + length) % capacity,
            jnp.minimum(size + length, capacity),
            waiting.at[i].set(False),
        )

    rows, ranks, cursor, size, _ = jax.lax.while_loop(
        lambda carry: in_any_run(carry[-1].any()),
        judge,
        (replay.rows, gate.ranks, gate.cursor, gate.size, arrival.last),
    )
    return Replay(rows, gate._replace(ranks=ranks, cursor=cursor, size=size))


def best(
    capacity: int, width: int, *, num_envs: int, max_steps: int, places: int, batch_size: int
) -> Scheme:
    def init(hyper: Hyper) -> Replay:
        gate = Gate(
            ranks=jnp.where(jnp.arange(places) < hyper.ranking, -1, 1) * jnp.float32(jnp.inf),
            cursor=jnp.int32(0),
            size=jnp.int32(0),
            staged=jnp.zeros((num_envs, max_steps, width), jnp.float32),
            lengths=jnp.zeros(num_envs, jnp.int32),
        )
        return uniform(capacity, width).init(hyper)._replace(extra=gate)

    def add(replay: Replay, arrival: Arrival, offered: jax.Array, hyper: Hyper) -> Replay:
        gate, real = replay.extra, offered >= 0
        staged = gate.staged.at[jnp.arange(num_envs), gate.lengths].set(
            arrival.rows, mode="promise_in_bounds", unique_indices=True
        )
        lengths, last = gate.lengths + real, arrival.last & real
        gate = gate._replace(staged=staged, lengths=jnp.where(last, 0, lengths))
        return offer(Replay(replay.rows, gate), staged, lengths, arrival._replace(last=last), hyper)

    def sample(replay: Replay, offered: jax.Array, bits: jax.Array, *_: Any) -> tuple:
        return noise.below(bits, replay.extra.size), 1.0

    return Scheme(init, add, sample, can_sample=lambda replay: replay.extra.size >= batch_size)
