"""A task of your own, from start to verdict: does an energy potential help a double pendulum?

    python examples/double_pendulum.py

Two equal point masses hang on massless rods. A motor at the pivot, too weak to lift them
directly, has to swing the tip up and keep it high.
"""

import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxdqn


class Params(NamedTuple):
    gravity: float = 5.0
    torque: float = 12.0  # holding both rods level would take 3 × gravity
    friction: float = 0.5
    dt: float = 0.05
    max_steps: int = 300


class State(NamedTuple):
    angles: jax.Array  # of both rods, from hanging straight down
    speeds: jax.Array


NUM_ACTIONS = 3
SOLVED_AT = 600.0  # hanging scores -300, and a step upright 5


def reset(key: jax.Array, params: Params) -> State:
    return State(jax.random.uniform(key, (2,), minval=-0.1, maxval=0.1), jnp.zeros(2))


def step(key: jax.Array, state: State, action: jax.Array, params: Params) -> tuple[State, Any, Any]:
    (a, b), (u, v) = state
    dt = params.dt / 2
    for _ in range(2):  # semi-implicit Euler
        sin, cos, hinge = jnp.sin(a - b), jnp.cos(a - b), params.friction * (v - u)
        motor = (action - 1) * params.torque - params.friction * u
        upper = motor + hinge - v**2 * sin - 2 * params.gravity * jnp.sin(a)
        lower = -hinge + u**2 * sin - params.gravity * jnp.sin(b)
        u = jnp.clip(u + dt * (upper - cos * lower) / (2 - cos**2), -15, 15)
        v = jnp.clip(v + dt * (2 * lower - cos * upper) / (2 - cos**2), -15, 15)
        a, b = a + dt * u, b + dt * v
    state = State(jnp.stack([a, b]), jnp.stack([u, v]))
    height = -jnp.cos(state.angles).mean()  # of the tip, from -1 to 1
    return state, height + 4 * jnp.maximum(height, 0) ** 4, False


def observe(state: State, params: Params) -> jax.Array:
    return jnp.concatenate([jnp.cos(state.angles), jnp.sin(state.angles), state.speeds])


def energy(state: State, params: Params) -> jax.Array:
    """How near the energy is to that of standing upright at rest: 0 there, and -1 hanging."""
    (a, b), (u, v) = state
    kinetic = u**2 + v**2 / 2 + u * v * jnp.cos(a - b)
    potential = -params.gravity * (2 * jnp.cos(a) + jnp.cos(b))
    return -jnp.abs(kinetic + potential - 3 * params.gravity) / (6 * params.gravity)


SIGNALS = {"energy": energy}


def draw(state: State, params: Params) -> list[Any]:
    rods = 0.45 * np.column_stack([np.sin(state.angles), -np.cos(state.angles)])
    joints = np.cumsum([[0, 0], *rods], axis=0)
    return [joints, joints[1], joints[2]]


def main(**settings: Any) -> jaxdqn.Results:
    task = sys.modules[__name__]
    jaxdqn.check_env(task)
    study = jaxdqn.Config(env=task, shaping=["none", "potential"], coef=30, seeds=8)
    learning = {"hidden": "64x64x64", "batch_size": 64, "hold": 1, "double": False}
    return jaxdqn.run(study, **learning | settings)


if __name__ == "__main__":
    main()
