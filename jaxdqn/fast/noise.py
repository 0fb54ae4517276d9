"""Cheap random numbers: one word from `jax.random`, spread over many lanes by a hash.

Threefry for every replay index would cost a twentieth of an update on CPU, and on a GPU would
need scratch memory for runs × steps × batch words.
"""

import jax
import jax.numpy as jnp


def words(key: jax.Array, counters: jax.Array, count: int) -> jax.Array:
    """`count` random words for each counter, [counters, count], from the key and counter alone."""
    return jax.vmap(lambda n: jax.random.bits(jax.random.fold_in(key, n), (count,), jnp.uint32))(
        counters
    )


def spread(word: jax.Array, lanes: int) -> jax.Array:
    """[..., lanes] random words from [...]: a Weyl sequence through MurmurHash3's finaliser."""
    x = word[..., None] + jnp.arange(lanes, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def unit(bits: jax.Array) -> jax.Array:
    """Uniform in [0, 1)."""
    return (bits >> 8).astype(jnp.float32) * 2.0**-24


def below(bits: jax.Array, limit: jax.Array | int) -> jax.Array:
    """Uniform integers in [0, limit); 0 where `limit` is 0."""
    return jax.lax.mulhi(bits, jnp.full_like(bits, limit)).astype(jnp.int32)


def as_key(data: jax.Array) -> jax.Array:
    """Keys from [..., 2] words."""
    return jax.random.wrap_key_data(data, impl="threefry2x32")
