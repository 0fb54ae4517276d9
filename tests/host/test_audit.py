from types import SimpleNamespace

import jax
import pandas as pd
import pytest

import jaxdqn
from envs import mountain_car
from tests.helpers import PROBES, command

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
    assert (table.verdict == "preserves the optimum").equals(table.regret.abs() <= table.error)


@pytest.mark.slow
def test_the_pendulums_optimum_and_regret_at_the_same_gamma(tmp_path):
    assert audit(tmp_path / "a", env="pendulum").optimal_return[0] == pytest.approx(
        1184.58, rel=0.005
    )
    table = audit(tmp_path / "b", env="pendulum", gamma=0.9, coef=10)
    assert table.optimal_return[1] < 1175 and table.verdict[1] == "preserves the optimum"


def car(**changes):
    return SimpleNamespace(**vars(mountain_car) | changes)


def noisy(key, state, action, params):
    return mountain_car.step(key, state, jax.random.randint(key, (), 0, 3), params)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"env": f"{PROBES}:Counter"}, "declare STATE_RANGES"),
        ({"env": car(step=noisy)}, "its step is random"),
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
