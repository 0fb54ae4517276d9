from types import SimpleNamespace

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxdqn
from envs import mountain_car
from jaxdqn.exact import strata
from tests.data import worlds
from tests.helpers import PROBES, command, sweep

CASES = [
    {"shaping": "potential", "coef": [300, 10_000]},
    {"shaping": f"{PROBES}:speed_difference", "coef": 300},
    {"shaping": "jaxdqn.articles:speed_potential", "coef": 300},
    {"shaping": "bonus", "coef": [10, 20, 30]},
]
KNOWN = [-97.7, -97.7, -97.7, -97.7, -98.3, -99.1, -112.9, -200]


def audit(out, **settings):
    return pd.DataFrame(jaxdqn.run_audit(out=out, quiet=True, **settings).table)


@pytest.mark.slow
def test_mountain_car_has_its_known_optima(tmp_path):
    table = audit(tmp_path, env="mountain_car", case=CASES)
    assert table.true_return.tolist() == pytest.approx(KNOWN, abs=0.3)
    assert set(table.verdict[:4]) == {"preserves the optimum"}
    assert table.verdict[6].startswith("costs 1") and table.verdict[7] == "never reaches the goal"
    assert table.verdict[4].startswith("costs 0.") and 40 < table.loop_steps[7] < 150


@pytest.mark.slow
def test_the_pendulums_optimum_and_regret_at_the_same_gamma(tmp_path):
    assert audit(tmp_path / "a", env="pendulum").optimal_return[0] == pytest.approx(
        1184.58, rel=0.005
    )
    table = audit(tmp_path / "b", env="pendulum", gamma=0.9, coef=10)
    assert table.optimal_return[1] < 1175 and table.verdict[1] == "preserves the optimum"


def car(**changes):
    return SimpleNamespace(**vars(mountain_car) | changes)


def test_a_grid_too_coarse_to_tell_is_inconclusive_and_says_what_to_do(tmp_path):
    table = audit(tmp_path, env="mountain_car", case=CASES[1:3], points=101)
    assert table.verdict[1] == "preserves the optimum"  # it cancels on every transition
    assert table.verdict[2].startswith("inconclusive") and "--points 201" in table.verdict[2]


def test_a_grid_world_is_enumerated_and_its_loop_is_shown(tmp_path, capsys):
    found = jaxdqn.run_audit(
        env=worlds.room(11, (3, 7)), shaping="bonus", coef=100, gamma=0.95, out=tmp_path
    )
    table, text = pd.DataFrame(found.table), capsys.readouterr().out
    assert table.true_return.tolist() == [-10, -60] and table.error.tolist() == [0, 0]
    assert table.verdict[1] == "never reaches the goal"
    assert table.discounted_regret[1] == pytest.approx(20 * 0.95**10, rel=1e-12)
    assert (table.loop_steps[1], table.loop_earns[1]) == (1, 100 * 14)
    assert found.paths[1].fields["x"][-1] == 10 and (tmp_path / "audit-paths.png").exists()
    assert "x=3 y=7 (end)" in text and "loop of 1 step" in text and "nan" not in text


def test_a_longer_path_to_the_same_return_is_a_change_and_its_limit_is_found(tmp_path):
    def wall(t, params):
        return -1.0 * ((t.next_state.x == 2) & (t.next_state.y < 3))

    env = worlds.room(5, (4, 0), 0.0, 1.0, jnp.int32)
    row = audit(tmp_path, env=env, shaping=wall, find_limit=True).iloc[1]
    assert row.regret == 0 and row.verdict.endswith("the path grows from 4 steps to 10")
    assert row.discounted_regret == pytest.approx(0.99**3 - 0.99**9)
    assert row.coef_safe <= 0.99**2 - 0.99**8 <= row.coef_limit < 1.002 * row.coef_safe


def test_a_shaping_that_makes_every_policy_optimal_does_not_preserve(tmp_path):
    table = audit(tmp_path, env=worlds.room(4, (3, 3)), shaping=lambda t, p: 1.0)
    assert table.verdict[1].startswith("inconclusive: the shaped task has several")


def test_a_loss_that_discounting_hides_is_not_called_preserving(tmp_path):
    env = worlds.room(2, (1, 1), 0.0, 1.0)
    table = audit(tmp_path, env=env, shaping=lambda t, p: -9.0 * t.terminated, gamma=0)
    assert table.regret[1] == 1 and "larger --gamma" in table.verdict[1]


def test_each_sign_of_the_coefficient_has_its_own_limit(tmp_path):
    table = audit(
        tmp_path, env=worlds.room(3, (2, 2)), shaping="bonus", coef=[-1, 1], find_limit=True
    )
    assert np.isnan(table.coef_limit[1]) and 0 < table.coef_limit[2] < 1


def test_huge_rewards_and_coefficients_hide_nothing(tmp_path):
    cases = [{"shaping": "bonus", "coef": 1}, {"shaping": "potential", "coef": 1e9}]
    table = audit(tmp_path, env=worlds.line(-1, 4, (-1e6, -1.0, -1.0), 150), case=cases)
    assert table.true_return.tolist() == [-40, -150, -40]
    assert table.verdict[1:].tolist() == ["never reaches the goal", "preserves the optimum"]


def test_an_optimum_that_the_time_limit_cuts_short_is_said_to_be(tmp_path):
    env = worlds.line(-0.4, 4, (2.0, 0.0, 20.0), 25)
    row = audit(tmp_path, env=env, shaping="bonus", signal="back", coef=50).iloc[1]
    assert row.optimal_return == 0 and row.verdict.startswith("changes the optimum")
    assert "does not finish within the time limit of 25" in row.note and "of 2 can" in row.note


def test_a_random_continuous_task_states_its_sampling_error(tmp_path):
    env = worlds.line(-1, 2, (-100.0, -1.0, -1.0), 80, noise=0.05, ranges=(-1.5, 2.5))
    table = audit(tmp_path, env=env, shaping=["bonus", "potential"], coef=5, points=801)
    walks = 0.025 + np.random.default_rng(0).normal(0.1, 0.05, (10**5, 60)).cumsum(axis=1)
    assert 0 < abs(table.optimal_return[0] + 1 + (walks >= 2).argmax(1).mean()) < table.error[0] < 1
    assert table.discounted_regret[1] > 10 and table.verdict[2] == "preserves the optimum"


def test_frozen_lake_has_its_known_values_without_its_clock(tmp_path):
    def corner(state, params):
        return (state.position // 4 + state.position % 4) / 6

    table = audit(
        tmp_path, env="FrozenLake-misc", shaping="bonus", signal=corner, coef=[0.02, 0.05]
    )
    assert table.true_return.tolist() == pytest.approx([0.7402, 0.7402, 0], abs=3e-4)
    assert table.discounted_optimum[0] == pytest.approx(0.5420, abs=3e-4) and table.error[0] > 0
    assert table.verdict[1].startswith("preserves") and table.verdict[2].startswith("never")
    assert "all 16 reachable" in table.method[0] and "0.744" in table.note[0]


def test_taxi_has_its_known_values(tmp_path):
    row = audit(tmp_path, env=worlds.taxi()).iloc[0]
    assert (row.optimal_return, row.discounted_optimum) == pytest.approx((7.93, 6.3275), abs=3e-4)


def test_a_clock_that_the_task_reads_is_kept(tmp_path):
    class Closing(type(gymnax.make("FrozenLake-misc")[0])):
        def step_env(self, key, state, action, params):
            obs, after, _, _, info = super().step_env(key, state, action, params)
            return obs, after, 1.0, after.time >= 7, info

    assert audit(tmp_path / "a", env=Closing(is_slippery=False)).optimal_return[0] == 7
    row = audit(tmp_path / "b", env="DiscountingChain-bsuite", gamma=0.9).iloc[0]
    assert row.discounted_optimum == pytest.approx(1.1)  # paid once, at one time


@pytest.mark.slow
def test_a_hundred_thousand_states_are_solved_exactly(tmp_path):
    env = worlds.room(317, (316, 316), 0.0, 1.0, jnp.int32, 1000)
    table = audit(tmp_path, env=env, shaping="bonus", coef=1)
    assert table.discounted_regret[1] == pytest.approx(0.99**631, rel=1e-9)
    assert table.optimal_steps[0] == 632 and "100,489" in table.method[0]


def test_stratified_keys_give_close_chances_and_independent_draws():
    def draws(key):
        a, b, c = jax.random.split(key, 3)
        first, second = jax.random.randint(a, (2,), 0, 2) > 0
        return jax.random.bernoulli(b, 0.3), first & second, jax.random.normal(c) > 1

    size = strata.SIZES[4]
    keys = strata.key_data(12, size).reshape(-1, 2)
    single, joint, tail = (x.mean() for x in jax.vmap(lambda k: strata.call(draws, k, size))(keys))
    assert (single, tail) == pytest.approx((0.3, 0.158655), abs=1 / size)
    assert joint == pytest.approx(0.25, abs=0.01)


@pytest.mark.slow
def test_a_sweep_audits_itself_where_that_is_cheap_and_else_prints_the_command(tmp_path, capsys):
    small = {"steps": 3200, "seeds": 1, "shaping": ["none", "bonus"], "coef": 100}
    jaxdqn.run(env=worlds.room(5, (4, 4)), out=tmp_path / "a", **small)
    assert "Changed the task: bonus 100 on far (never reaches the goal)" in capsys.readouterr().out
    assert "loop of 1 step" in (tmp_path / "a" / "report.html").read_text("utf-8")
    sweep(tmp_path / "b", quiet=False, report=True, **small)
    assert "python -m jaxdqn.audit --config" in capsys.readouterr().out
    assert not (tmp_path / "b" / "audit.csv").exists()


def test_an_audit_joins_its_sweep_however_the_path_is_spelt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.py").write_text("from tests.data.worlds import room\nRoom = room(3, (2, 2))")
    out = sweep(tmp_path / "x", env="w.py:Room", seeds=1).folder
    for _ in range(2):
        assert audit(out, config=out / "repeat.toml").optimal_return[0] == -4
        monkeypatch.chdir(out)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"env": "CartPole-v1"}, "starts take too many values; .* declare STATE_RANGES"),
        ({"env": worlds.room(10**4, (-1, -1), limit=10**4)}, "more than 500,000 states"),
        ({"find_limit": True}, "needs a --shaping"),
        (
            {"env": car(STATE_RANGES=mountain_car.State((-1.2, 0.6), (-0.03, 0.03)))},
            "velocity outside",
        ),
        ({"gamma": 1}, "--gamma 0.999 or less"),
        ({"gamma": [0.5, 0.9]}, "one value of --gamma"),
        ({"points": 10**6}, "more than is free"),
    ],
)
def test_an_audit_says_why_it_cannot(tmp_path, settings, message):
    with pytest.raises(jaxdqn.InputError, match=message):
        audit(tmp_path, **{"env": "mountain_car", "points": 61} | settings)


def test_an_audit_in_a_sweeps_folder_joins_its_report_and_is_not_overwritten(study_copy):
    done = command(
        "audit", "--config", study_copy / "repeat.toml", "--points", 101, "--out", study_copy
    )
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(study_copy / "audit.csv")
    assert list(table)[:7] == [
        "shaping",
        "signal",
        "coef",
        "optimal_return",
        "true_return",
        "regret",
        "verdict",
    ]
    page = (study_copy / "report.html").read_text("utf-8")
    assert "Did it change the task?" in page and "never reaches the goal" in page
    with pytest.raises(jaxdqn.InputError, match="holds a different audit"):
        audit(study_copy, env="mountain_car")
    with pytest.raises(jaxdqn.InputError, match="a sweep of another task"):
        audit(study_copy, env="pendulum")
    with pytest.raises(jaxdqn.InputError, match="another task or γ"):
        audit(study_copy, config=study_copy / "repeat.toml", gamma=0.5)
