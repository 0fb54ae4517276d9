"""Transitions as the rows that replay holds, so that a sample is a gather and an insert a write."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.experience import Experience
from jaxdqn.fast.batching import take_columns, take_rows
from jaxdqn.fast.layout import WIDE


class Rows(NamedTuple):
    numbers: jax.Array  # [..., width], float32
    bytes: jax.Array | None  # [..., width]: observations that are bytes, and masks


class Batch(NamedTuple):
    """Rows unpacked, [batch, ...]."""

    obs: jax.Array
    next_obs: jax.Array
    legal: jax.Array | None
    next_legal: jax.Array | None
    action: jax.Array
    reward: jax.Array
    discount: jax.Array
    cached: jax.Array | None  # the target network's outputs at `next_obs`


@dataclass(frozen=True)
class RowFormat:
    features: int
    obs_are_bytes: bool = False
    masked: int = 0  # actions, if they have a mask
    cached: int = 0

    def zeros(self, *shape: int) -> Rows:
        seen = 2 * self.features
        numbers = seen * (not self.obs_are_bytes) + 3 + self.cached
        small = seen * self.obs_are_bytes + 2 * self.masked
        return Rows(
            jnp.zeros((*shape, numbers), jnp.float32),
            jnp.zeros((*shape, small), jnp.uint8) if small else None,
        )

    def pack(self, e: Experience, cached: jax.Array | None = None) -> Rows:
        numbers: list = [x.astype(jnp.float32)[..., None] for x in (e.action, e.reward, e.discount)]
        small: list = [x.astype(jnp.uint8) for x in (e.legal, e.next_legal) if x is not None]
        (small if self.obs_are_bytes else numbers)[:0] = [e.obs, e.next_obs]
        numbers += [] if cached is None else [cached]
        return Rows(jnp.concatenate(numbers, -1), jnp.concatenate(small, -1) if small else None)

    def unpack(self, rows: Rows) -> Batch:
        n, (numbers, small) = self.features, rows
        seen = numbers if small is None or not self.obs_are_bytes else small
        rest = numbers if self.obs_are_bytes else numbers[:, 2 * n :]
        masks: list = [None, None]
        if small is not None and self.masked:
            masks = jnp.split(small[:, -2 * self.masked :] > 0, 2, axis=1)
        cached = rest[:, 3:] if self.cached else None
        scalars = rest[:, 0].astype(jnp.int32), rest[:, 1], rest[:, 2]
        return Batch(seen[:, :n], seen[:, n : 2 * n], masks[0], masks[1], *scalars, cached)

    def take(self, rows: Rows, slots: jax.Array) -> Batch:
        n = self.features
        if n <= WIDE:
            return self.unpack(jax.tree.map(lambda x: take_rows(x, slots), rows))
        # An update may read only one of the two observations, so each is taken by itself.
        seen = rows.bytes if self.obs_are_bytes and rows.bytes is not None else rows.numbers
        rest = jax.tree.map(lambda x: take_columns(x, slots, 2 * n * (x is seen), x.shape[1]), rows)
        obs, next_obs = (take_columns(seen, slots, i * n, (i + 1) * n) for i in (0, 1))
        return replace(self, features=0).unpack(rest)._replace(obs=obs, next_obs=next_obs)
