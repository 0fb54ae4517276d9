"""An admission rule: an episode enters replay if it is no worse than the recent ones.

python -m jaxdqn.sweep --env pendulum --replay uniform best examples/above_average.py
"""

import jax
import jax.numpy as jnp

import jaxdqn


def init() -> jax.Array:
    return jnp.float32(-jnp.inf)  # no average yet


def apply(
    average: jax.Array, episode: jaxdqn.Episode, *, rate: float = 0.1, luck: float = 0.05
) -> tuple[jax.Array, jax.Array]:
    """The new running average of returns, and whether the episode enters."""
    score = episode.true_return
    admitted = (score >= average) | (episode.chance < luck)
    return jnp.where(jnp.isinf(average), score, average + rate * (score - average)), admitted
