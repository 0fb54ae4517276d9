"""Random keys whose draws cover their range evenly, so that few of them estimate a chance well.

Each key alone is as random as any other. Across a batch of `size` keys, each number drawn takes
every `size`-th of its range once: a randomly shifted lattice. The chance of a single draw's outcome
is then right to about 1/size, where independent keys give 1/√size.
"""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from jaxdqn.fast.noise import spread

# Primes below 2¹⁶, each with a prime stride that takes it about once round the 32-bit words.
# Being prime, they spread remainders, which `randint` takes, as evenly as thresholds.
STRIDES = {
    7: 613566757,
    13: 330382103,
    67: 64103989,
    557: 7710893,
    4363: 984407,
    15739: 272887,
    65521: 65551,
}
SIZES = tuple(STRIDES)


@cache
def _generator(size: int) -> Any:
    """A key is its place in the batch, and a word that stands for the splits made so far."""

    def child(key: jax.Array, words: jax.Array) -> jax.Array:
        return jnp.stack([jnp.broadcast_to(key[0], words.shape), words], axis=-1)

    def words(key: jax.Array, purpose: int, shape: tuple[int, ...]) -> jax.Array:
        return spread(spread(key[1], 5)[purpose], math.prod(shape)).reshape(shape)

    def random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
        place = key[0] * (1 + words(key, 1, shape) % (size - 1)) % size
        bits = place * jnp.uint32(STRIDES[size]) + words(key, 2, shape)
        return (bits >> (32 - width)).astype(f"uint{width}")

    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: jnp.stack([0, seed]).astype(jnp.uint32),
        split=lambda key, shape: child(key, words(key, 3, shape)),
        fold_in=lambda key, x: child(key, spread(words(key, 4, ()) ^ jnp.uint32(x), 2)[1]),
        random_bits=random_bits,
        name=f"strata{size}",
        tag=f"strata{size}",
    )


def key_data(batches: int, size: int) -> np.ndarray:
    """[batches, size, 2] words. The batches are independent of each other."""
    paths = np.random.default_rng(size).integers(2**32, size=(batches, 1))
    return np.stack(np.broadcast_arrays(np.arange(size), paths), axis=-1).astype(np.uint32)


def call(function: Any, data: jax.Array, size: int, *args: Any) -> Any:
    """`function(key, *args)`, for one entry of `key_data`."""
    try:
        return function(jax.random.wrap_key_data(data, impl=_generator(size)), *args)
    except NotImplementedError:  # `jax.random.poisson` takes only JAX's own keys
        return function(jax.random.wrap_key_data(data, impl="threefry2x32"), *args)
