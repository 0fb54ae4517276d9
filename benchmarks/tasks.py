"""Tasks of several kinds for the learning suite. Each is used as `benchmarks/tasks.py:Name`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Regulator:
    """A noisy double integrator with a quadratic cost, and a real force."""

    class Params(NamedTuple):
        max_steps: int = 80

    ACTION_RANGE = (-2.0, 2.0)

    def reset(key: jax.Array, params: Any) -> jax.Array:
        return jnp.array([jax.random.uniform(key, minval=-1, maxval=1), 0.0])

    def step(key: jax.Array, state: jax.Array, force: jax.Array, params: Any) -> tuple:
        place, speed = state
        speed += 0.1 * force + 0.02 * jax.random.normal(key)
        return jnp.stack([place + 0.1 * speed, speed]), -(place**2 + 0.02 * force**2), False

    def observe(state: jax.Array, params: Any) -> jax.Array:
        return state


class Shop:
    """Order up to 5 items a day into a store of 20, against a demand of 0 to 4."""

    class Params(NamedTuple):
        max_steps: int = 50

    NUM_ACTIONS = 6

    def reset(key: jax.Array, params: Any) -> jax.Array:
        return jnp.int32(0)

    def step(key: jax.Array, stock: jax.Array, order: jax.Array, params: Any) -> tuple:
        sold = jnp.minimum(stock, jax.random.randint(key, (), 0, 5))
        stock = jnp.minimum(stock - sold + order, 20)
        return stock, 5.0 * sold - 2.0 * order - 3.0 * (order > 0) - 0.2 * stock, False

    def observe(stock: jax.Array, params: Any) -> jax.Array:
        return stock


class River:
    """Swim against a current for 12 stretches to a rich bank, or idle at a poor one."""

    class Params(NamedTuple):
        max_steps: int = 100

    NUM_ACTIONS = 2

    def reset(key: jax.Array, params: Any) -> jax.Array:
        return jnp.int32(0)

    def step(key: jax.Array, place: jax.Array, up: jax.Array, params: Any) -> tuple:
        luck = jax.random.uniform(key)
        move = jnp.where(up, jnp.int32(luck < 0.6) - (luck > 0.95), -1)
        reward = 0.01 * ((place == 0) & (up == 0)) + 1.0 * ((place == 12) & (up == 1))
        return jnp.clip(place + move, 0, 12), reward, False

    def observe(place: jax.Array, params: Any) -> jax.Array:
        return place


class Nim:
    """Take 1 to 3 from one of three heaps; who takes the last wins. The opponent is random."""

    class Params(NamedTuple):
        max_steps: int = 20

    NUM_ACTIONS = 9
    OBS_CATEGORIES = 8

    def reset(key: jax.Array, params: Any) -> jax.Array:
        return jax.random.randint(key, (3,), 1, 8)

    def legal(heaps: jax.Array, params: Any) -> jax.Array:
        return (heaps[:, None] >= jnp.arange(1, 4)).ravel()

    def step(key: jax.Array, heaps: jax.Array, action: jax.Array, params: Any) -> tuple:
        heaps = heaps.at[action // 3].add(-1 - action % 3)
        won = heaps.sum() == 0
        reply = jax.random.categorical(key, jnp.where(Nim.legal(heaps, params), 0, -1e9))
        heaps = jnp.maximum(heaps.at[reply // 3].add(-1 - reply % 3), 0)
        ended = heaps.sum() == 0
        return heaps, jnp.where(won, 1.0, -1.0 * ended), ended

    def observe(heaps: jax.Array, params: Any) -> jax.Array:
        return heaps
