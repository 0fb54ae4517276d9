"""The target network of `agent/target.py`, for blocks within which it does not move.

Its weights are unpacked once a block. Where that pays, its outputs are stored with each transition
and renewed at each sync, so that an update need not compute them.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxdqn.fast.batching import repeat, write_rows
from jaxdqn.fast.slices import SLICE
from jaxdqn.settings.schedule import ceil_div

if TYPE_CHECKING:
    from jaxdqn.agent.experience import Experience
    from jaxdqn.agent.learner import Learner
    from jaxdqn.agent.replay.rows import Batch, RowFormat, Rows
    from jaxdqn.agent.target import Target


class FrozenTarget:
    def __init__(self, plain: "Target", learner: "Learner", format: "RowFormat") -> None:
        self.plain, self.format, self._weights = plain, format, plain.weights(learner)

    def weights(self, learner: "Learner") -> Any:
        return self._weights

    def stored(self, ripe: "Experience") -> jax.Array | None:
        return self._columns(self._weights, ripe) if self.format.cached else None

    def of_next(self, learner: "Learner", batch: "Batch") -> jax.Array:
        network = self.plain.network
        if batch.cached is None:
            return network.outputs(self._weights, batch.next_obs)
        return batch.cached.T.reshape(-1, *network.shape[1:], len(batch.obs))

    def after_update(self, learner: "Learner", updates: jax.Array) -> "Learner":
        return learner

    def after_block(self, learner: "Learner", updates: jax.Array) -> "Learner":
        return self.plain.after_update(learner, updates)

    def renewed(self, learner: "Learner", rows: "Rows", synced: jax.Array) -> "Rows":
        if not (cached := self.format.cached):
            return rows
        weights, capacity = self.plain.weights(learner), len(rows.numbers)
        slices = ceil_div(capacity, SLICE)
        size = ceil_div(capacity, slices)

        def renew(k: jax.Array, numbers: jax.Array) -> jax.Array:
            start = jnp.minimum(k * size, capacity - size)
            some = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(x, start, size),
                rows._replace(numbers=numbers),
            )
            columns = self._columns(weights, self.format.unpack(some))
            return write_rows(numbers, jnp.hstack([some.numbers[:, :-cached], columns]), start)

        return rows._replace(numbers=repeat(synced * slices, renew, rows.numbers))

    def _columns(self, weights: Any, rows: "Batch | Experience") -> jax.Array:
        """All outputs, or those of the best action if there is room for no more."""
        network = self.plain.network
        outputs = network.outputs(weights, rows.next_obs)
        if self.format.cached < outputs[..., 0].size:
            outputs = network.at_best(outputs, rows.next_legal)
        return outputs.reshape(-1, len(rows.next_obs)).T
