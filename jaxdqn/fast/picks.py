"""Choosing among a few actions. The first axis is the actions', and any others are the batch's."""

from functools import reduce

import jax
import jax.numpy as jnp

FEW = 8  # actions up to which comparisons, which fuse with their neighbours, beat a reduction


def argmax(values: jax.Array) -> jax.Array:
    """The first best action."""
    if len(values) > FEW:
        return jnp.argmax(values, axis=0).astype(jnp.int32)
    action, best = jnp.zeros(values.shape[1:], jnp.int32), values[0]
    for i in range(1, len(values)):
        action = jnp.where(values[i] > best, i, action)
        best = jnp.maximum(values[i], best)
    return action


def _only(values: jax.Array, action: jax.Array, like: jax.Array) -> jax.Array:
    """Shaped as `like`: `values` at `action`, and 0 elsewhere."""
    actions = jnp.arange(len(like)).reshape(-1, *[1] * (like.ndim - 1))
    return jnp.where(actions == action, values, 0)


@jax.custom_vjp
def pick(values: jax.Array, action: jax.Array) -> jax.Array:
    """`values[action]` for each member of the batch. Selects fuse, where a gather would not."""
    if len(values) > FEW:
        return _only(values, action, values).sum(axis=0)
    return reduce(jnp.add, [jnp.where(action == i, row, 0) for i, row in enumerate(values)])


pick.defvjp(  # the rows' own gradients would be padded and added, in a scalar loop
    lambda values, action: (pick(values, action), (values, action)),
    lambda saved, g: (_only(g, saved[1], saved[0]), None),
)


def clip(x: jax.Array, limit: jax.Array | float) -> jax.Array:
    """`jnp.clip(x, -limit, limit)`, which costs twice as much on CPU."""
    return jnp.where(x > limit, limit, jnp.where(x < -limit, -limit, x))
