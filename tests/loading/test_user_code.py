"""The user's own tasks, functions and networks."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from gymnax.environments.classic_control.cartpole import CartPole
from gymnax.wrappers import FlattenObservationWrapper

import jaxdqn
from envs import mountain_car
from envs.gymnax_adapter import GymnaxAdapter
from jaxdqn import InputError
from jaxdqn.agent import episodes
from jaxdqn.loading import plain, tasks
from jaxdqn.loading.builder import prepare
from tests.helpers import PROBES, command, sweep, weights_of

KEY = jax.random.key(0)


def car(**changes):
    return SimpleNamespace(
        **{name: getattr(mountain_car, name) for name in plain.REQUIRED} | changes
    )


@pytest.mark.parametrize(
    "env, message",
    [
        (SimpleNamespace(step=None), "lacks Params, reset, observe, NUM_ACTIONS"),
        (car(NUM_ACTIONS=2.5), "number of actions"),
        (car(step=lambda k, s, a, p: (s, 1.0)), r"must return \(state, reward, terminated\)"),
        (car(step=lambda k, s, a, p: (s, jnp.ones(2), False)), r"reward .* shape \(2,\)"),
        (car(step=lambda k, s, a, p: (s, 1.0, 0.5)), "`terminated` .* one bool"),
        (
            car(step=lambda k, s, a, p: (s._replace(velocity=a), 1.0, False)),
            "velocity is float32.*int32",
        ),
        (
            car(step=lambda k, s, a, p: (tuple(s), 1.0, False), observe=lambda s, p: s[0]),
            "different structure",
        ),
        (
            car(step=lambda k, s, a, p: (s, 1.0 if a else 0.0, False)),
            "test_user_code.py, line .*jitted",
        ),
        (car(step=lambda k, s, a, p: (s, jnp.log(s.position), False)), "reward .* NaN"),
        (car(observe=lambda s, p: jnp.sqrt(s.position)), "observation .* NaN"),
        (car(OBS_RANGE=((0, 0), (1, 0))), "OBS_RANGE"),
        (car(OBS_RANGE=((0,), (1,))), "2 lows and 2 highs"),
        (car(reset=lambda k, p: mountain_car.State(*np.random.rand(2).astype("f"))), "not NumPy"),
        (car(reset=lambda k, p: SimpleNamespace(position=0.0, velocity=0.0)), "a NamedTuple"),
        (FlattenObservationWrapper(CartPole()), "wraps or overrides"),
        ("cartpole-v1", "did you mean 'CartPole-v1'"),
        (f"{PROBES}:Countr", "did you mean 'Counter'"),
        ("nowhere.py:x", "no file nowhere.py"),
    ],
)
def test_a_faulty_task_is_named(env, message):
    with pytest.raises(InputError, match=message):
        jaxdqn.check_env(env)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"env_param": {"gravty": 1}}, "did you mean 'gravity'"),
        ({"env_param": {"max_steps": 2.5}}, "must be a whole number"),
        ({"shaping": "bonus", "signal": "sped"}, "did you mean 'speed'"),
        ({"env": "CartPole-v1", "coef": 2}, "names no signal"),
        ({"shaping": lambda t, p: jnp.ones(3)}, "must be one real number"),
        ({"shaping": "bonus", "signal": lambda s, p: jnp.log(s.position)}, "NaN"),
        ({"network": nn.Dense(7)}, r"shape \(2, 3\)"),
        ({"network": lambda n: nn.BatchNorm(False)}, "batch_stats"),
        ({"lr": [1, 2]}, "one combination"),
        ({"learning_rate": 1}, "Unknown setting"),
    ],
)
def test_faulty_functions_and_names_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        jaxdqn.make_trainer(**settings)


@pytest.mark.parametrize("line", ["    return state.nothing", "    return (", "1 / 0"])
def test_an_error_in_the_users_file_shows_its_line(tmp_path, line):
    (tmp_path / "mine.py").write_text(f"def f(state, params):\n    pass\n{line}\n")
    with pytest.raises(InputError, match=r"mine\.py, line 3"):
        jaxdqn.make_trainer(shaping="bonus", signal=f"{tmp_path / 'mine.py'}:f")


class OldStyle(GymnaxAdapter):
    """Reports its time limit as termination, as classes for gymnax before 1.0 do."""

    def step_env(self, key, state, action, params):
        obs, state, reward, terminated, info = super().step_env(key, state, action, params)
        return obs, state, reward, terminated | (state.time >= params.max_steps_in_episode), info


@pytest.mark.parametrize("env", ["MountainCar-v0", OldStyle(mountain_car)])
def test_a_gymnax_time_limit_keeps_its_discount_and_final_observation(env):
    trainer = jaxdqn.make_trainer(
        env=env, env_param={"max_steps_in_episode": 9}, scale_obs=False, hidden="1"
    )
    weights = weights_of(trainer, jnp.zeros(trainer.problem.network.size))
    *_, steps = jax.jit(lambda: episodes.record(trainer.problem, weights, KEY, 1, trainer.hyper))()
    assert np.flatnonzero(steps.last).tolist() == [8] and steps.discount.all()
    assert steps.next_obs[8, 0, 1] < -0.004  # still moving: not the next episode's start


def test_physics_is_a_traced_axis_that_changes_the_dynamics():
    study, builder = prepare(jaxdqn.Config(env="pendulum", env_param={"torque": [0.001, 0.002]}))
    assert len({builder.program_key(c) for c in study.combinations}) == 1
    for settings in study.combinations:
        problem, hyper = builder.problem(settings), builder.hyper(settings)
        states = problem.reset(KEY[None], hyper).state
        out = problem.step(KEY[None], states, jnp.ones(1, jnp.int32), hyper)
        assert out.obs[0, 2] == pytest.approx(settings["env.torque"])


def test_fingerprints_follow_the_computation_and_not_the_comments(tmp_path):
    def fingerprint(text):
        (tmp_path / "f.py").write_text("import jax.numpy as jnp\n" + text)
        _, builder = prepare(
            jaxdqn.Config(env="pendulum", shaping="bonus", signal=f"{tmp_path}/f.py:f")
        )
        return next(iter(builder.fingerprints.values()))["computation"]

    body = "W = jnp.array([1.0, {}])\ndef f(s, p): return jnp.stack(s) @ W * {}\n"
    first = fingerprint(body.format(2, 3))
    assert first == fingerprint("# a note\n" + body.format(2, 3))
    assert first not in (fingerprint(body.format(5, 3)), fingerprint(body.format(2, 5)))


@pytest.mark.parametrize("settings", [{"hard": True}, {"wind": 1.0}])
def test_fingerprints_cover_code_that_the_default_parameters_do_not_reach(settings):
    class Params(NamedTuple):
        hard: bool = False
        wind: float = 0.0
        max_steps: int = 5

    def fingerprints(cost):
        def step(key, state, action, params):
            return state, cost if params.hard else params.wind * cost, False

        config = jaxdqn.Config(env=car(Params=Params, step=step), env_param=settings)
        return prepare(config)[1].fingerprints

    assert fingerprints(2.0) == fingerprints(2.0) != fingerprints(200.0)


def test_a_network_gets_its_outputs_by_name():
    class Net(nn.Module):
        hidden: int = 5
        outputs: int = 3

        @nn.compact
        def __call__(self, obs):
            return nn.Dense(self.outputs)(nn.Dense(self.hidden)(obs))

    assert jaxdqn.make_trainer(network=Net).problem.network.size == 3 * 5 + 6 * 3


def test_a_folders_code_runs_only_when_trusted(tmp_path):
    source, mark = tmp_path / "net.py", tmp_path / "ran"
    source.write_text(
        f"open({str(mark)!r}, 'w').close()\nfrom flax import linen as nn\nNet = nn.Dense(3)\n"
    )
    obs = np.array([[-0.5, 0.0]], np.float32)
    expected = sweep(tmp_path / "out", network=f"{source}:Net", seeds=1).policy(0).q_values(obs)
    mark.unlink()
    assert command("report", tmp_path / "out").returncode == 0
    refused = command("report", tmp_path / "out", "--run", 0)
    assert refused.returncode == 2 and "--trust" in refused.stderr and not mark.exists()
    with pytest.raises(InputError, match="trust=True"):
        jaxdqn.load(tmp_path / "out").policy(0)
    np.testing.assert_allclose(
        jaxdqn.load(tmp_path / "out", trust=True).policy(0).q_values(obs), expected
    )

    source.write_text(source.read_text().replace("Dense(3)", "Dense(3, use_bias=False)"))
    with pytest.raises(InputError, match="code of .*net.py:Net has changed"):
        jaxdqn.load(tmp_path / "out", trust=True).policy(0)
    with pytest.raises(InputError, match="code of .*net.py:Net has changed"):
        sweep(tmp_path / "out", network=f"{source}:Net", seeds=2)


def test_a_whole_file_is_a_task_and_may_import_its_neighbours(tmp_path):
    (tmp_path / "helper_of_mine.py").write_text("SCALE = 2.0\n")
    (tmp_path / "mine.py").write_text(
        "from __future__ import annotations\nimport dataclasses, helper_of_mine\n"
        "from envs.mountain_car import *\n"
        "@dataclasses.dataclass(frozen=True)\nclass Params:\n"
        "    force: float = helper_of_mine.SCALE\n    gravity: float = 0\n    max_steps: int = 5\n"
    )
    params = tasks.Source.find(str(tmp_path / "mine.py"), {}).load({"gravity": 0.5}).params
    assert dataclasses.astuple(params) == (2.0, 0.5, 5)
