"""A network's weights as one vector, on which an optimiser is a few kernels in all."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxdqn.fast.batching import apart


def flatten(weights: Any) -> jax.Array:
    # With nothing fused into it, joining is a plain copy.
    return jnp.concatenate(apart([leaf.ravel() for leaf in apart(jax.tree.leaves(weights))]))


def unflattener(shapes: Any) -> Callable[[jax.Array], Any]:
    """The inverse of `flatten`, for weights of these shapes."""
    leaves, structure = jax.tree.flatten(shapes)
    ends = list(itertools.accumulate(leaf.size for leaf in leaves))

    def unflatten(params: jax.Array) -> Any:
        pieces = apart(jnp.split(params, ends[:-1]))
        pieces = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
        return jax.tree.unflatten(structure, pieces)

    return unflatten
