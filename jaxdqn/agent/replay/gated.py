"""A first-in, first-out ring that whole episodes enter, if an admission rule lets them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.actor import select
from jaxdqn.agent.replay.rows import RowFormat, Rows
from jaxdqn.agent.replay.uniform import Arrival, Replay, Scheme
from jaxdqn.agent.types import Admission
from jaxdqn.fast import noise
from jaxdqn.fast.batching import in_any_run
from jaxdqn.settings.config import Hyper, Static


class Gate(NamedTuple):
    memory: Any  # the admission rule's
    cursor: jax.Array
    size: jax.Array
    staged: Rows  # [envs, max_steps]: the episodes under way
    lengths: jax.Array  # [envs]


def offer(admission: Admission, replay: Replay, episodes: Arrival, hyper: Hyper) -> Replay:
    """Judge, in order, those episodes that `last` marks. Their rows are [count, max_steps]."""
    capacity, gate = len(replay.rows.numbers), replay.extra
    steps = jnp.arange(episodes.rows.numbers.shape[1], dtype=jnp.int32)

    def judge(carry: tuple) -> tuple:
        rows, memory, cursor, size, waiting = carry
        i = jnp.argmax(waiting)  # under vmap, a run with none waiting comes here too
        new, episode = jax.tree.map(lambda x: x[i], (episodes.rows, episodes.episode))
        after, admitted = admission.apply(memory, episode, hyper)
        length = jnp.where(waiting[i] & admitted, episode.steps, 0)
        fits = (steps < length) & (steps >= length - capacity)
        slots = jnp.where(fits, (cursor + steps) % capacity, capacity + steps)
        return (
            jax.tree.map(
                lambda x, y: x.at[slots].set(y, mode="drop", unique_indices=True), rows, new
            ),
            select(waiting[i], after, memory),
            (cursor + length) % capacity,
            jnp.minimum(size + length, capacity),
            waiting.at[i].set(False),
        )

    rows, memory, cursor, size, _ = jax.lax.while_loop(
        lambda carry: in_any_run(carry[-1].any()),
        judge,
        (replay.rows, gate.memory, gate.cursor, gate.size, episodes.last),
    )
    return Replay(rows, gate._replace(memory=memory, cursor=cursor, size=size))


def gated(s: Static, format: RowFormat, max_steps: int, admission: Admission) -> Scheme:
    def init(hyper: Hyper) -> Replay:
        staged, zero = format.zeros(s.num_envs, max_steps), jnp.int32(0)
        gate = Gate(admission.init(hyper), zero, zero, staged, jnp.zeros(s.num_envs, jnp.int32))
        return Replay(format.zeros(s.buffer_size), gate)

    def add(replay: Replay, arrival: Arrival, offered: jax.Array, hyper: Hyper) -> Replay:
        gate, real = replay.extra, offered >= 0

        def stage(staged: jax.Array, new: jax.Array) -> jax.Array:
            places = staged.at[jnp.arange(s.num_envs), gate.lengths]
            return places.set(new, mode="promise_in_bounds", unique_indices=True)

        staged, last = jax.tree.map(stage, gate.staged, arrival.rows), arrival.last & real
        gate = gate._replace(staged=staged, lengths=jnp.where(last, 0, gate.lengths + real))
        ended = Arrival(staged, last, arrival.episode)
        return offer(admission, Replay(replay.rows, gate), ended, hyper)

    def sample(replay: Replay, offered: jax.Array, bits: jax.Array, *_: Any) -> tuple:
        return noise.below(bits, replay.extra.size), 1.0

    return Scheme(init, add, sample, can_sample=lambda replay: replay.extra.size >= s.batch_size)
