"""The built-in update rules, written as a user would write their own."""

import jax
import jax.numpy as jnp

from jaxdqn.agent.types import Rule, Sample

QUANTILES = 16


def dqn(s: Sample) -> jax.Array:
    """Mnih et al., 2015: δ = r + γ Q⁻(s′, a′) − Q(s, a)."""
    return s.reward + s.discount * s.next_value - s.q


def munchausen(
    s: Sample, *, alpha: float = 0.9, tau: float = 0.03, floor: float = -1.0
) -> jax.Array:
    """Vieillard, Pietquin and Geist, 2020: δ = r + α [τ ln π(a|s)] + γ V⁻(s′) − Q(s, a).

    π is the target network's softmax at temperature τ, and V⁻ its soft value.
    """

    def soft_value(values: jax.Array, legal: jax.Array) -> jax.Array:
        return tau * jax.nn.logsumexp(jnp.where(legal, values / tau, -jnp.inf))

    log_policy = s.target_values[s.action] - soft_value(s.target_values, s.legal)
    bonus = alpha * jnp.clip(log_policy, floor, 0)
    return s.reward + bonus + s.discount * soft_value(s.next_target_values, s.next_legal) - s.q


def quantile(s: Sample, *, kappa: float = 1.0) -> tuple[jax.Array, jax.Array]:
    """Dabney et al., 2018: Σᵢ Eⱼ |τᵢ − [δᵢⱼ < 0]| Huber(δᵢⱼ).

    δᵢⱼ = r + γ θⱼ⁻(s′, a′) − θᵢ(s, a), where θ are the quantiles at the levels τ.
    """
    errors = s.reward + s.discount * s.next_value[None, :] - s.q[:, None]
    levels = (jnp.arange(len(s.q))[:, None] + 0.5) / len(s.q)
    near = jnp.minimum(jnp.abs(errors), kappa)
    huber = near * (jnp.abs(errors) - near / 2) / kappa
    return (jnp.abs(levels - (errors < 0)) * huber).mean(axis=1).sum(), errors.mean()


RULES = {"dqn": Rule(dqn), "munchausen": Rule(munchausen), "quantile": Rule(quantile, QUANTILES)}
