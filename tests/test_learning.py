"""The defaults learn, on seeds that were not used to tune them. benchmarks/ has the full study."""

import numpy as np
import pytest

import jaxdqn
from benchmarks.learning import gymnasium_return
from examples import double_pendulum, own_vmap
from jaxdqn.analysis.stats import iqm


def test_mountain_car_is_solved_and_scores_the_same_in_gymnasium(tmp_path):
    results = jaxdqn.run(env="mountain_car", seeds=4, out=tmp_path, quiet=True)
    kept = results.runs()["kept_return"]
    assert iqm(kept) > -100.5 and kept.min() > -110
    assert gymnasium_return("MountainCar-v0", results.policy(0), 200) == pytest.approx(
        kept[0], abs=2
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, least",
    {
        "pendulum": 1178,
        "CartPole-v1": 499,
        "Acrobot-v1": -80,
        "FrozenLake-misc": 0.7,
        "Taxi-v4": 7.3,
        "DeepSea-bsuite": 0.98,
        "DiscountingChain-bsuite": 1.09,
        "Pendulum-v1": -160,
    }.items(),
)
def test_the_defaults_learn(tmp_path, env, least):
    results = jaxdqn.run(env=env, seeds=4, out=tmp_path, quiet=True, report=False)
    assert iqm(results.runs()["kept_return"]) > least


@pytest.mark.slow
def test_thousands_of_environments_solve_mountain_car(tmp_path):
    results = jaxdqn.run(env="mountain_car", num_envs=4096, seeds=1, out=tmp_path, quiet=True)
    assert results.runs()["kept_return"][0] > -110


@pytest.mark.slow
def test_the_double_pendulum_swings_up(tmp_path):
    results = double_pendulum.main(seeds=2, out=tmp_path, quiet=True)
    assert iqm(results.runs()["kept_return"]) > double_pendulum.SOLVED_AT


@pytest.mark.slow
def test_the_callers_own_vmap_learns_as_the_command_does(tmp_path):
    own = np.array(own_vmap.main(seeds=3)).mean(axis=(1, 2))
    results = jaxdqn.run(
        env="mountain_car", shaping="bonus", coef=[0, 10, 100], seeds=3, out=tmp_path, quiet=True
    )
    np.testing.assert_allclose(own, results.runs()["auc"].reshape(3, 3).mean(axis=1), atol=8)
    assert own[1] > -125 and own[2] < -170
