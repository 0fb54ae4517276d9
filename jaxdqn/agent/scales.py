"""Scales between a task's units and a network's, kept up as training meets the task.

Observations are scaled by their range so far, and values as in Pop-Art (van Hasselt et al., 2016).
Nothing here has a unit of its own, so rewards and features may come in any.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.inputs import Encoding, Scales

MEMORY = 10  # adaptations over which the means and spreads are averaged
LEAST_SPREAD = 0.001  # of the values, as a share of the largest reward
JUMP_SPREAD = 0.1  # the same of a rise in that reward, which the targets have yet to show
UNSEEN = 1e12  # the scale of a feature that has not varied yet: any change fills its input


class Seen(NamedTuple):
    """What training has met. Each environment and each place in the batch keeps its own figures."""

    low: jax.Array  # [envs, quantities]: so far
    high: jax.Array
    obs: tuple[
        jax.Array, jax.Array
    ]  # [envs, close-ups]: sums of the offset from the mean, and its square
    steps: jax.Array  # in those sums, which begin at the last adaptation
    reward: jax.Array  # [envs]: the largest magnitude so far
    targets: tuple[jax.Array, jax.Array]  # [batch]: the same sums of the targets, in spreads
    updates: jax.Array
    obs_variance: jax.Array  # [close-ups]
    adaptations: jax.Array

    @classmethod
    def first(cls, encoding: Encoding, obs: jax.Array, batch: int) -> "Seen":
        x, zero = encoding.numbers(obs)[:, : encoding.adaptive], jnp.float32(0)
        near, targets = jnp.zeros_like(x[:, : encoding.close_ups]), jnp.zeros(batch, jnp.float32)
        return cls(
            x,
            x,
            (near, near),
            zero,
            jnp.zeros(len(x), jnp.float32),
            (targets, targets),
            zero,
            near[0],
            zero,
        )

    def with_step(
        self, encoding: Encoding, scales: Scales, obs: jax.Array, reward: jax.Array
    ) -> "Seen":
        x = encoding.numbers(obs)[:, : encoding.adaptive]
        offset = x[:, : encoding.close_ups] - scales.obs_mean
        return self._replace(
            low=jnp.where(x < self.low, x, self.low),  # `minimum` is slow on a picture
            high=jnp.where(x > self.high, x, self.high),
            obs=(self.obs[0] + offset, self.obs[1] + offset**2),
            steps=self.steps + 1,
            reward=jnp.maximum(self.reward, jnp.abs(reward)),
        )

    def with_update(self, scales: Scales, target: jax.Array, share: jax.Array) -> "Seen":
        """`target` is in the rule's unit, the values' spread."""
        offset = target - scales.value_mean / scales.value_spread
        sums = self.targets[0] + share * offset, self.targets[1] + share * offset**2
        return self._replace(targets=sums, updates=self.updates + 1)


def first(encoding: Encoding, reward_scale: jax.Array | None) -> Scales:
    """`reward_scale` is None where it adapts. Rewards then count as 0 until it first has."""
    shift, scale = (jnp.asarray(x, jnp.float32) for x in encoding.fixed)
    near, zero = jnp.zeros(encoding.close_ups, jnp.float32), jnp.float32(0)
    spread, largest = (
        (zero + 1, zero) if reward_scale is None else (1 / reward_scale, zero + jnp.inf)
    )
    return Scales(shift, scale, near, near, zero, spread, largest)


def adapt(encoding: Encoding, scales: Scales, seen: Seen, values_too: bool) -> tuple[Scales, Seen]:
    rate = 1 / jnp.minimum(seen.adaptations + 1, MEMORY)
    if encoding.adaptive:
        scales, variance = _adapt_inputs(encoding, scales, seen, rate)
        seen = seen._replace(obs_variance=variance)
    if values_too:
        scales = _adapt_values(scales, seen)
    sums = jax.tree.map(
        jnp.zeros_like,
        {name: getattr(seen, name) for name in ("obs", "steps", "targets", "updates")},
    )
    return scales, seen._replace(adaptations=seen.adaptations + 1, **sums)


def _blend(
    sums: tuple, count: jax.Array, variance: jax.Array | float, rate: jax.Array | float
) -> tuple:
    """How far a moving mean moves, and the new variance."""
    offset, square = (x.mean(axis=0) / jnp.maximum(count, 1) for x in sums)
    rate = jnp.where(count > 0, rate, 0)
    return rate * offset, jnp.maximum(
        (1 - rate) * variance + rate * square - (rate * offset) ** 2, 0
    )


def _adapt_inputs(
    encoding: Encoding, scales: Scales, seen: Seen, rate: jax.Array
) -> tuple[Scales, jax.Array]:
    """A range that starts at 0 stays there, so that flags and dark pixels stay sparse."""
    low, high = encoding.pooled(seen.low.min(axis=0), seen.high.max(axis=0))
    shift = jnp.where(low == 0, 0, low / 2 + high / 2)
    scale = jnp.where(high > low, 1 / (high - shift), UNSEEN)

    moved, variance = _blend(seen.obs, seen.steps, seen.obs_variance, rate)
    mean, low, high = scales.obs_mean + moved, low[: len(moved)], high[: len(moved)]
    # A feature with two values has no detail to show, and the most variance that its mean allows.
    graded = variance < 0.99 * (mean - low) * (high - mean)
    zoom = jnp.where(graded, 1 / jnp.maximum(jnp.sqrt(variance), 1e-3 * (high - low)), 0)
    return scales._replace(obs_shift=shift, obs_scale=scale, obs_mean=mean, obs_zoom=zoom), variance


def _adapt_values(scales: Scales, seen: Seen) -> Scales:
    largest, known = seen.reward.max(), scales.largest_reward > 0
    moved, variance = _blend(seen.targets, seen.updates, 1, 1 / MEMORY)
    mean = scales.value_mean + moved * scales.value_spread
    spread = jnp.maximum(jnp.sqrt(variance) * scales.value_spread, LEAST_SPREAD * largest)
    spread = jnp.maximum(spread, JUMP_SPREAD * (largest - scales.largest_reward))
    return scales._replace(
        value_mean=jnp.where(known, mean, 0),
        value_spread=jnp.where(known, spread, jnp.where(largest > 0, largest, 1)),
        largest_reward=largest,
    )
