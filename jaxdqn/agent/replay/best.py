"""Best Experience Replay, as an admission rule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.types import Episode
from jaxdqn.settings.config import Hyper


class Best(NamedTuple):
    """An episode enters if it beats the worst of the best `ranking` so far, or else by lottery."""

    places: int  # room for the longest ranking

    def init(self, hyper: Hyper) -> jax.Array:
        """The best returns. Places beyond `ranking` hold +inf, and so are never the worst."""
        return jnp.where(jnp.arange(self.places) < hyper.ranking, -1, 1) * jnp.float32(jnp.inf)

    def apply(
        self, ranks: jax.Array, episode: Episode, hyper: Hyper
    ) -> tuple[jax.Array, jax.Array]:
        worst = jnp.argmin(ranks)
        ranked = episode.true_return > ranks[worst]  # a tie does not count
        ranks = ranks.at[worst].set(jnp.where(ranked, episode.true_return, ranks[worst]))
        return ranks, ranked | (episode.chance < hyper.lottery)
