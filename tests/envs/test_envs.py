import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from envs import mountain_car, pendulum
from envs.gymnax_adapter import GymnaxAdapter

KEY = jax.random.key(0)


def test_mountain_car_agrees_with_gymnasium_step_by_step():
    env, step = gymnasium.make("MountainCar-v0"), jax.jit(mountain_car.step)
    random, walls, goals = np.random.default_rng(0), 0, 0
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        done = False
        while not done:
            action = int(random.integers(3)) if random.random() < 0.1 else 2 * int(obs[1] > 0)
            state = mountain_car.State(*map(np.float32, obs))
            state, reward, terminated = step(KEY, state, action, mountain_car.Params())
            obs, their_reward, their_end, truncated, _ = env.step(action)
            np.testing.assert_allclose(state, obs, atol=1e-6, rtol=0)
            assert (reward, terminated) == (their_reward, their_end)
            walls, goals, done = walls + (obs[0] <= -1.2), goals + their_end, their_end or truncated
    assert walls and goals


def test_mountain_car_starts_at_rest_in_the_valley():
    start = jax.vmap(mountain_car.reset, (0, None))(
        jax.random.split(KEY, 2000), mountain_car.Params()
    )
    assert -0.6 <= start.position.min() < -0.59 and -0.41 < start.position.max() <= -0.4
    assert not start.velocity.any()


@pytest.mark.parametrize("action", [0, 1])
def test_constant_torque_cannot_lift_the_pendulum(action):
    params = pendulum.Params()

    def step(state, _):
        state, reward, terminated = pendulum.step(KEY, state, action, params)
        return state, (reward, terminated)

    _, (rewards, ends) = jax.lax.scan(step, pendulum.reset(KEY, params), length=params.max_steps)
    assert rewards.sum() == pytest.approx(-236.04, abs=0.01)
    assert rewards.max() == pytest.approx(-0.445, abs=0.001)
    assert not ends.any()


def test_the_pendulum_pays_five_fold_above_the_pivot():
    state, reward, _ = pendulum.step(
        KEY, pendulum.State(theta=3.0, omega=0.1), 1, pendulum.Params()
    )
    omega = 0.1 - 0.01 * np.sin(3.0) + 0.005
    np.testing.assert_allclose(
        [*state, reward], [3 + omega, omega, -5 * np.cos(3 + omega)], rtol=1e-6
    )


@pytest.mark.parametrize(
    "env, params, state, action",
    [
        (mountain_car, mountain_car.Params(), mountain_car.State(-0.9, 0.0), 1),
        (pendulum, pendulum.Params(torque=0.0), pendulum.State(1.0, 0.0), 0),
    ],
)
def test_energy_is_nearly_conserved_with_the_motor_off(env, params, state, action):
    _, states = jax.lax.scan(
        lambda s, _: (env.step(KEY, s, action, params)[0],) * 2, state, length=100
    )
    assert jnp.ptp(env.energy(states, params)) < 0.15 * jnp.ptp(env.height(states, params))


def test_importing_envs_loads_nothing_heavier_than_jax():
    code = "import sys, envs; print(*{'flax', 'gymnax', 'matplotlib', 'jaxdqn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_our_task_runs_under_gymnax_with_its_time_limit():
    env = GymnaxAdapter(mountain_car)
    params = env.default_params

    def step(state, key):
        obs, state, _, terminated, truncated, info = env.step(key, state, 1, params)
        return state, (obs, terminated, truncated, info["final_observation"])

    obs, ends, limits, final = jax.lax.scan(
        step, env.reset(KEY, params)[1], jax.random.split(KEY, 200)
    )[1]
    assert not ends.any() and np.flatnonzero(limits).tolist() == [199]
    assert obs[-1, 1] == 0 != final[-1, 1]
    assert (env.action_space(params).n, env.observation_space(params).shape) == (3, (2,))
