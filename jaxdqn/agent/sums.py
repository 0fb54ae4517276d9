"""Sums of rewards that stay right in float32, however long the episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Sum(NamedTuple):
    """Kahan's compensated sum."""

    total: jax.Array
    excess: jax.Array  # what rounding has added to `total`

    @classmethod
    def zeros(cls, count: int) -> "Sum":
        return cls(jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.float32))

    def add(self, x: jax.Array) -> "Sum":
        step = x - self.excess
        total = self.total + step
        return Sum(total, (total - self.total) - step)


def mean(returns: jax.Array) -> jax.Array:
    """Corrected once, so that the mean of equal returns is that return."""
    rough = returns.mean()
    return rough + (returns - rough).mean()
