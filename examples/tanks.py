"""Two water tanks in series: hold the lower one's level by pumping into the upper one.

python -m jaxdqn.sweep --env examples/tanks.py --seeds 8 --out runs/tanks
python -m jaxdqn.evaluate runs/tanks --trust --controller examples/tanks.py:lqr
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_discrete_are

TARGET, STEADY = 0.49, 0.5  # both levels, and the input that holds them in the nominal plant
Q, R = np.diag([0.0, 10.0]), 0.1
ACTION_RANGE = (0.0, 1.0)
OBS_RANGE = ((0.0, 0.0), (1.0, 1.0))


class Params(NamedTuple):
    pump: float = 0.14  # the rise in a step at full input
    valve: float = 0.1  # the fall in a step from a full tank
    max_steps: int = 100


def reset(key: jax.Array, params: Params) -> jax.Array:
    return jax.random.uniform(key, (2,))  # the upper and the lower level


def step(key: jax.Array, levels: jax.Array, u: jax.Array, params: Params) -> tuple:
    upper, lower = params.valve * jnp.sqrt(levels)  # Torricelli's law
    error = levels - TARGET
    cost = error @ Q @ error + R * (u - STEADY) ** 2
    levels = levels + jnp.stack([params.pump * u - upper, upper - lower])
    return jnp.clip(levels, 0, 1), -cost, False


def observe(levels: jax.Array, params: Params) -> jax.Array:
    return levels


def lqr(levels: jax.Array, params: Params) -> jax.Array:
    """Designed for the nominal plant. It ignores `params`, which would tell it the true one."""
    nominal = Params()
    drain = nominal.valve / (2 * np.sqrt(TARGET))
    a, b = np.array([[1 - drain, 0], [drain, 1 - drain]]), np.array([[nominal.pump], [0]])
    p = solve_discrete_are(a, b, Q, R)
    gain = np.linalg.solve(R + b.T @ p @ b, b.T @ p @ a)[0]
    return STEADY - (levels - TARGET) @ gain
