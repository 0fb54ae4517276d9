"""The target network: a slow copy of the online one."""

from typing import NamedTuple

import jax

from jaxdqn.agent.actor import select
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
        if self.period == 1:
            return self.network.weights(learner.params, learner.scales)
        return self.network.weights(learner.target_params, learner.target_scales)

    def of_next(self, learner: Learner, batch: Batch) -> jax.Array:
        return self.network.outputs(self.weights(learner), batch.next_obs)

    def after_update(self, learner: Learner, updates: jax.Array) -> Learner:
        """Move as is due after `updates` scheduled updates."""
        new, old = learner.params, learner.target_params
        if self.period is None:
            return learner._replace(target_params=old + self.hyper.polyak * (new - old))
        if self.period == 1:
            return learner
        params, scales = select(
            updates % self.period == 0, (new, learner.scales), (old, learner.target_scales)
        )
        return learner._replace(target_params=params, target_scales=scales)

    def stored(self, ripe: Experience) -> jax.Array | None:
        """What replay should hold for it, with each transition."""
        return None

    def after_block(self, learner: Learner, updates: jax.Array) -> Learner:
        return learner

    def renewed(self, learner: Learner, rows: Rows, synced: jax.Array) -> Rows:
        """Replay, with what it holds for the target brought up to date."""
        return rows
