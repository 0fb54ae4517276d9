"""Transitions on their way to replay: n-step returns, and the packed rows that replay holds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.fast.batching import apart


class Experience(NamedTuple):
    """Transitions, with any leading axes."""

    obs: jax.Array  # [..., features]
    action: jax.Array
    reward: jax.Array  # shaped and scaled
    discount: jax.Array  # of the value of `next_obs`: 0 at a terminal state, γⁿ otherwise
    next_obs: jax.Array  # [..., features]; the true one, also at the end of an episode
    last: jax.Array  # whether the step from `obs` ended its episode
    episode_return: jax.Array  # unshaped, up to and including that step


def empty_window(n_step: int, num_envs: int, features: int) -> Experience:
    shape = (n_step - 1, num_envs)
    obs, zeros = jnp.zeros((*shape, features), jnp.float32), jnp.zeros(shape, jnp.float32)
    return Experience(obs, zeros.astype(jnp.int32), zeros, zeros, obs, zeros > 0, zeros)


def fold(window: Experience, new: Experience) -> tuple[Experience, Experience]:
    """Extend the n-1 waiting transitions by one step, and release the oldest, now complete.

    `window` is [n-1, envs], oldest first, and `new` is [envs]. A return stops growing at the end
    of its episode. The first n-1 releases from an empty window are not transitions.
    """
    waiting = len(window.last)
    if not waiting:
        return window, new
    ended = [window.last[-1]]
    for i in reversed(range(waiting - 1)):
        ended.insert(0, window.last[i] | ended[0])
    closed = jnp.stack(ended)
    window = window._replace(
        reward=jnp.where(closed, window.reward, window.reward + window.discount * new.reward),
        discount=jnp.where(closed, window.discount, window.discount * new.discount),
        next_obs=jnp.where(closed[..., None], window.next_obs, new.next_obs),
    )
    shifted = jax.tree.map(lambda old, x: jnp.concatenate([old[1:], x[None]]), window, new)
    return shifted, jax.tree.map(lambda old: old[0], window)


def n_step_episodes(steps: Experience, n_step: int) -> Experience:
    """`fold` over whole episodes, [max_steps, episodes]."""
    window = empty_window(n_step, *steps.obs.shape[1:])
    flushed = jax.tree.map(lambda x, blank: jnp.concatenate([x, blank]), steps, window)
    return jax.tree.map(lambda x: x[n_step - 1 :], jax.lax.scan(fold, window, flushed)[1])


class Batch(NamedTuple):
    """Rows of replay, unpacked."""

    obs: jax.Array  # [batch, features]
    next_obs: jax.Array  # [batch, features]
    action: jax.Array  # [batch], as float32
    reward: jax.Array  # [batch]
    discount: jax.Array  # [batch]
    cached: jax.Array  # [batch, k]: the target network's values of `next_obs`, or k = 0


def row_width(features: int, cached: int) -> int:
    return 2 * features + 3 + cached


def pack(e: Experience, *cached: Any) -> jax.Array:
    """[..., row_width]: one array, so that a sample is one gather and an insert one write."""
    scalars = [x.astype(jnp.float32)[..., None] for x in (e.action, e.reward, e.discount)]
    return jnp.concatenate([e.obs, e.next_obs, *scalars, *cached], axis=-1)


def take(rows: jax.Array, slots: jax.Array, features: int) -> Batch:
    """The rows at `slots`, with each field laid out along the batch, as the network reads it."""
    taken = rows.at[apart(slots)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return unpack(apart(apart(taken).T).T, features)


def unpack(rows: jax.Array, features: int) -> Batch:
    d = 2 * features
    obs, next_obs = rows[:, :features], rows[:, features:d]
    return Batch(obs, next_obs, rows[:, d], rows[:, d + 1], rows[:, d + 2], rows[:, d + 3 :])
