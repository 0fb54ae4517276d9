"""Transitions on their way to replay, and their n-step returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.actor import select
from jaxdqn.agent.task import Start, Step
from jaxdqn.agent.types import Episode
from jaxdqn.fast.batching import pushed


class Experience(NamedTuple):
    """Transitions, with any leading axes."""

    obs: jax.Array  # [..., features]
    legal: jax.Array | None  # [..., actions]
    action: jax.Array
    reward: jax.Array  # shaped
    discount: jax.Array  # of the value of `next_obs`: 0 at a terminal state, γⁿ otherwise
    next_obs: jax.Array  # the true one, also at the end of an episode
    next_legal: jax.Array | None
    last: jax.Array  # whether the step from `obs` ended its episode
    closed: jax.Array  # whether its return has stopped growing
    episode: Episode | None  # up to and including that step, if an admission rule needs it


def of_step(
    before: Start,
    action: jax.Array,
    out: Step,
    shaped: jax.Array,
    last: jax.Array,
    gamma: jax.Array,
) -> Experience:
    """A time limit keeps its discount: only termination cuts off the future."""
    discount = jnp.where(out.terminated, 0, gamma)
    # A final state may allow no action, and a value over none would be NaN.
    legal = None if out.legal is None else out.legal | ~out.legal.any(axis=-1, keepdims=True)
    return Experience(
        before.obs, before.legal, action, shaped, discount, out.obs, legal, last, last, None
    )


def empty_window(n_step: int, now: Start, with_episodes: bool) -> Experience:
    """For environments whose observations and masks are shaped as those of `now`."""
    number = jnp.zeros(len(now.obs), jnp.float32)
    count, flag = number.astype(jnp.int32), number > 0
    episode = Episode(number, number, count, flag, number, number) if with_episodes else None
    one = Experience(
        now.obs, now.legal, count, number, number, now.obs, now.legal, flag, flag, episode
    )
    return jax.tree.map(lambda x: jnp.zeros((n_step - 1, *x.shape), x.dtype), one)


def fold(
    window: Experience, new: Experience, cut: jax.Array | bool = False
) -> tuple[Experience, Experience]:
    """Extend the n-1 waiting transitions by one step, and release the oldest, now complete.

    `window` is [n-1, envs], oldest first, and `new` is [envs]. A return stops growing at the end
    of its episode, and before a step that is `cut`. The first n-1 releases from an empty window are
    not transitions.
    """
    if not len(window.last):
        return window, new
    closed = window.closed | cut
    ends = select(closed, (window.next_obs, window.next_legal), (new.next_obs, new.next_legal))
    window = window._replace(
        reward=jnp.where(closed, window.reward, window.reward + window.discount * new.reward),
        discount=jnp.where(closed, window.discount, window.discount * new.discount),
        next_obs=ends[0],
        next_legal=ends[1],
        closed=closed | new.last,
    )
    return jax.tree.map(pushed, window, new), jax.tree.map(lambda old: old[0], window)


def n_step_episodes(steps: Experience, n_step: int) -> Experience:
    """`fold` over whole episodes, [max_steps, episodes]."""
    window = jax.tree.map(lambda x: jnp.zeros((n_step - 1, *x.shape[1:]), x.dtype), steps)
    flushed = jax.tree.map(lambda x, blank: jnp.concatenate([x, blank]), steps, window)
    return jax.tree.map(lambda x: x[n_step - 1 :], jax.lax.scan(fold, window, flushed)[1])
