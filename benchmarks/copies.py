"""A user's copies of the default rule and optimiser, to time what coming through a seam costs."""

import jax
import optax

import jaxdqn


def dqn(s: jaxdqn.Sample) -> jax.Array:
    return s.reward + s.discount * s.next_value - s.q


def adam(learning_rate: jax.Array) -> optax.GradientTransformation:
    return optax.adam(learning_rate)
