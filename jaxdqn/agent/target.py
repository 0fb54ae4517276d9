"""The target network: a slow copy of the online one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.experience import Experience
from jaxdqn.agent.learner import Learner
from jaxdqn.agent.network import Network, Weights
from jaxdqn.agent.replay.rows import Batch, Rows
from jaxdqn.settings.config import Hyper


class Target(NamedTuple):
    """The plain form. `fast/targets.py` has one with the same methods that saves work."""

    network: Network
    period: int | None  # None for a Polyak average
    hyper: Hyper

    def weights(self, learner: Learner) -> Weights:
        params = learner.params if self.period == 1 else learner.target_params
        return self.network.weights(params, learner.scales)

    def of_next(self, learner: Learner, batch: Batch) -> jax.Array:
        return self.network.outputs(self.weights(learner), batch.next_obs)

    def after_update(self, learner: Learner, updates: jax.Array) -> Learner:
        """Move as is due after `updates` scheduled updates."""
        new, old = learner.params, learner.target_params
        if self.period is None:
            return learner._replace(target_params=old + self.hyper.polyak * (new - old))
        if self.period == 1:
            return learner
        return learner._replace(target_params=jnp.where(updates % self.period == 0, new, old))

    def stored(self, ripe: Experience) -> jax.Array | None:
        """What replay should hold for it, with each transition."""
        return None

    def after_block(
        self, learner: Learner, rows: Rows, updates: jax.Array, synced: jax.Array
    ) -> tuple[Learner, Rows]:
        return learner, rows
