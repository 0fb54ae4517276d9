"""MountainCar, with the dynamics of Gymnasium's MountainCar-v0.

Actions 0, 1 and 2 push left, not at all and right. Every step costs 1 until the goal.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Params(NamedTuple):
    force: float = 0.001
    gravity: float = 0.0025
    max_speed: float = 0.07
    min_position: float = -1.2
    max_position: float = 0.6
    goal_position: float = 0.5
    max_steps: int = 200


class State(NamedTuple):
    position: Any
    velocity: Any


def reset(key: jax.Array, params: Params) -> State:
    """At rest, somewhere near the bottom of the valley."""
    position = jax.random.uniform(key, (), jnp.float32, -0.6, -0.4)
    return State(position, jnp.zeros_like(position))


def step(
    key: jax.Array, state: State, action: ArrayLike, params: Params
) -> tuple[State, jax.Array, jax.Array]:
    """The next state, the reward, and whether the goal was reached."""
    push = (jnp.asarray(action, jnp.float32) - 1) * params.force
    velocity = state.velocity + (push - params.gravity * jnp.cos(3 * state.position))
    velocity = jnp.clip(velocity, -params.max_speed, params.max_speed)
    position = jnp.clip(state.position + velocity, params.min_position, params.max_position)
    velocity = jnp.where((position <= params.min_position) & (velocity < 0), 0, velocity)
    terminated = (position >= params.goal_position) & (velocity >= 0)
    return State(position, velocity), jnp.full_like(position, -1), terminated


def observe(state: State, params: Params) -> jax.Array:
    """Position and velocity, shape (2,)."""
    return jnp.stack([state.position, state.velocity], axis=-1)


def pixels(state: State, params: Params) -> jax.Array:
    """The car now and three steps ago, as two channels of a picture, shape (8, 24, 2)."""
    places = jnp.stack([state.position, state.position - 3 * state.velocity], axis=-1)
    places = places[..., None, None, :]
    across = 1 + 21 * (places - params.min_position) / (params.max_position - params.min_position)
    y, x = np.mgrid[:8, :24].astype(np.float32)[..., None]
    return jnp.clip(1 - jnp.hypot(x - across, y - 3.5 + 2.5 * jnp.sin(3 * places)) / 2.5, 0, 1)


def speed(state: State, params: Params) -> jax.Array:
    """|v|, unscaled: at most `max_speed`."""
    return jnp.abs(state.velocity)


def height(state: State, params: Params) -> jax.Array:
    """From -1 in the valley to 1 on the hilltop."""
    return jnp.sin(3 * state.position)


def energy(state: State, params: Params) -> jax.Array:
    """Kinetic plus potential energy, in the units of `height`."""
    return 1.5 * state.velocity**2 / params.gravity + height(state, params)


def draw(state: State, params: Params) -> list[Any]:
    """The hill, the flag and the car, within ±1."""

    def on_hill(position: Any, lift: float = 0.0) -> np.ndarray:
        return np.stack([(position + 0.3) / 0.95, 0.5 * np.sin(3 * position) + lift], axis=-1)

    hill = on_hill(np.linspace(params.min_position, params.max_position, 50))
    flag = on_hill(params.goal_position) + np.array([[0, 0], [0, 0.3], [0.1, 0.25], [0, 0.2]])
    return [hill, flag, on_hill(state.position, 0.08)]


NUM_ACTIONS = 3
ACTION_NAMES = ("push left", "no push", "push right")
SIGNALS = {"speed": speed, "height": height, "energy": energy}
TIME_LIMIT = "truncates"
OBS_CATEGORIES = 0
OBSERVATIONS = {"pixels": pixels}
OBS_RANGE = ((-1.2, -0.07), (0.6, 0.07))
STATE_RANGES = State(position=(-1.2, 0.6), velocity=(-0.07, 0.07))
PROFILE = {"position": lambda state, params: state.position}
SOLVED_AT = -110.0
OPTIMAL_RETURN = -97.66  # the mean over starts, with the default Params
