"""An update rule: advantage learning (Bellemare et al., 2016), which widens the action gap.

python -m jaxdqn.sweep --env mountain_car --rule dqn examples/advantage_learning.py:rule
"""

import jax

import jaxdqn


def rule(s: jaxdqn.Sample, *, gap: float = 0.5) -> jax.Array:
    """δ = r + γ Q⁻(s′, a′) − gap × [max Q⁻(s, ·) − Q⁻(s, a)] − Q(s, a). At gap 0 it is DQN."""
    shortfall = s.target_values.max() - s.target_values[s.action]
    return s.reward + s.discount * s.next_value - gap * shortfall - s.q
