"""MountainCar alone, beside gymnax and Gymnasium. Each restarts its finished episodes."""

import timeit
from collections.abc import Callable
from statistics import median
from typing import Any

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import Row
from envs import mountain_car


def _rate(work: Callable[[], Any], steps: int) -> float:
    work()
    return steps / median(timeit.repeat(work, number=1, repeat=3))


def _jax_rate(reset: Callable, step: Callable, actions: np.ndarray) -> float:
    def rollout(key: jax.Array, actions: jax.Array) -> Any:
        def one(state: Any, x: tuple) -> tuple[Any, jax.Array]:
            state, obs, reward = jax.vmap(step)(jax.random.split(x[0], len(x[1])), state, x[1])
            return state, obs.sum() + reward.sum()

        start = jax.vmap(reset)(jax.random.split(key, actions.shape[1]))
        return jax.lax.scan(one, start, (jax.random.split(key, len(actions)), actions))

    program = jax.jit(rollout)
    return _rate(lambda: jax.block_until_ready(program(jax.random.key(0), actions)), actions.size)


def _ours(actions: np.ndarray) -> float:
    params = mountain_car.Params()

    def reset(key: jax.Array) -> Any:
        return mountain_car.reset(key, params), jnp.int32(0)

    def step(key: jax.Array, carry: Any, action: jax.Array) -> tuple:
        state, reward, terminated = mountain_car.step(key, carry[0], action, params)
        done = terminated | (carry[1] + 1 >= params.max_steps)
        carry = jax.tree.map(lambda a, b: jnp.where(done, a, b), reset(key), (state, carry[1] + 1))
        return carry, mountain_car.observe(carry[0], params), reward

    return _jax_rate(reset, step, actions)


def _gymnax(actions: np.ndarray) -> float:
    env, params = gymnax.make("MountainCar-v0")

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        obs, state, reward, *_ = env.step(key, state, action, params)
        return state, obs, reward

    return _jax_rate(lambda key: env.reset(key, params)[1], step, actions)


def _gymnasium(actions: np.ndarray) -> float:
    env = gymnasium.make_vec("MountainCar-v0", actions.shape[1])
    env.reset(seed=0)
    actions = actions[: max(1, 4000 // actions.shape[1])]
    return _rate(lambda: [env.step(row) for row in actions], actions.size)


def stepping(quick: bool, with_peers: bool) -> list[Row]:
    rows = []
    for envs, steps in [(4, 50)] if quick else [(1, 100_000), (16, 50_000), (4096, 1000)]:
        actions = np.random.default_rng(0).integers(3, size=(steps, envs), dtype=np.int32)
        ours, theirs = _ours(actions), _gymnax(actions)
        row = {"envs": envs, "steps/s": ours, "gymnax": theirs, "ratio": ours / theirs}
        rows.append(row | {"Gymnasium": _gymnasium(actions)})
    return rows
