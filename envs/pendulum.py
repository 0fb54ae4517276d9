"""A swing-up pendulum whose motor is too weak to lift it directly.

This is not Gymnasium's Pendulum-v1. θ = 0 hangs straight down, and actions 0 and 1 apply the
torques -1 and +1; a real action between them gives a graded torque. An episode never terminates.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Params(NamedTuple):
    gravity: float = 0.01
    torque: float = 0.005
    max_steps: int = 300


class State(NamedTuple):
    theta: Any
    omega: Any


def reset(key: jax.Array, params: Params) -> State:
    """Hanging at rest."""
    return State(jnp.zeros((), jnp.float32), jnp.zeros((), jnp.float32))


def step(
    key: jax.Array, state: State, action: ArrayLike, params: Params
) -> tuple[State, jax.Array, jax.Array]:
    """The next state, the reward (its height, five-fold above the pivot), and False."""
    push = (2 * jnp.asarray(action, jnp.float32) - 1) * params.torque
    omega = state.omega - params.gravity * jnp.sin(state.theta) + push
    state = State(state.theta + omega, omega)
    h = height(state, params)
    return state, jnp.where(h >= 0, 5 * h, h), jnp.zeros_like(h, bool)


def observe(state: State, params: Params) -> jax.Array:
    """cos θ, sin θ and ω, shape (3,)."""
    return jnp.stack([jnp.cos(state.theta), jnp.sin(state.theta), state.omega], axis=-1)


def angle(state: State, params: Params) -> jax.Array:
    """θ alone, not wrapped, shape (1,). Useful only with a history of frames."""
    return jnp.asarray(state.theta)[..., None]


def pixels(state: State, params: Params) -> jax.Array:
    """The rod now and three steps ago, as two channels of a picture, shape (16, 16, 2)."""
    angles = jnp.stack([state.theta, state.theta - 3 * state.omega], axis=-1)[..., None, None, :]
    y, x = (np.mgrid[:16, :16].astype(np.float32) - 7.5)[..., None]
    along = jnp.clip(x * jnp.sin(angles) + y * jnp.cos(angles), 0, 7)
    distance = jnp.hypot(x - along * jnp.sin(angles), y - along * jnp.cos(angles))
    return jnp.clip(1.5 - distance, 0, 1)


def speed(state: State, params: Params) -> jax.Array:
    """|ω|."""
    return jnp.abs(state.omega)


def height(state: State, params: Params) -> jax.Array:
    """From -1, hanging, to 1, upright."""
    return -jnp.cos(state.theta)


def energy(state: State, params: Params) -> jax.Array:
    """Kinetic plus potential energy, in the units of `height`."""
    return 0.5 * state.omega**2 / params.gravity + height(state, params)


def draw(state: State, params: Params) -> list[Any]:
    """The rod and its bob, within ±1."""
    tip = 0.8 * np.array([np.sin(state.theta), -np.cos(state.theta)])
    return [np.stack([np.zeros(2), tip]), tip]


NUM_ACTIONS = 2
ACTION_RANGE = (0.0, 1.0)  # used with --action-bins
ACTION_NAMES = ("torque -1", "torque +1")
SIGNALS = {"energy": energy, "height": height, "speed": speed}
OBSERVATIONS = {"angle": angle, "pixels": pixels}
TIME_LIMIT = "truncates"
OBS_CATEGORIES = 0
OBS_RANGE = ((-1.0, -1.0, -0.25), (1.0, 1.0, 0.25))
STATE_RANGES = State(theta=(-math.pi, math.pi), omega=(-0.4, 0.4))
PERIODIC = ("theta",)
PROFILE = {"height": height}
SOLVED_AT = 1000.0
OPTIMAL_RETURN = 1184.58  # the best known, with the default Params
