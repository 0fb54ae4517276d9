"""Scoring a folder's policies on other physics, and training on random physics."""

import csv
import shutil
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdqn
from examples import tanks
from jaxdqn.agent import episodes
from jaxdqn.errors import InputError
from jaxdqn.views import page
from tests.helpers import ROOT, sweep


class Params(NamedTuple):
    gain: float = 1.0
    max_steps: int = 4


# Its return depends on the start, the noise and the physics, and not on the actions.
LOTTERY = SimpleNamespace(
    Params=Params,
    NUM_ACTIONS=2,
    reset=lambda key, params: jax.random.uniform(key),
    step=lambda key, x, action, params: (x, params.gain * (x + jax.random.uniform(key)), False),
    observe=lambda x, params: x[None],
)


def idle(state, params):
    return 0


def evaluate(results, **options):
    return jaxdqn.run_evaluation(results, **{"episodes": 16, "quiet": True} | options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("lottery") / "out", env=LOTTERY, hidden="8")


@pytest.fixture
def results(trained, monkeypatch):
    monkeypatch.setattr(page, "write", lambda results: None)  # drawing takes seconds
    (trained.folder / "evaluation.csv").unlink(missing_ok=True)
    return trained


def saved(folder):
    with open(folder / "evaluation.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_agents_and_controllers_meet_the_same_episodes_on_each_physics(results):
    table = evaluate(results, env_param={"gain": [1, 2]}, controller=idle)
    once, twice = (table["return"][table["env.gain"] == gain] for gain in (1, 2))
    assert len(once) == 3 and np.ptp(once) == 0
    np.testing.assert_allclose(twice, 2 * once, rtol=1e-6)
    rows = saved(results.folder)
    assert list(rows[0]) == ["agent", "env.gain", "return", "label", "error", "episodes"]
    assert sorted(row["agent"] for row in rows) == ["0", "0", "1", "1", "idle", "idle"]


def test_a_later_evaluation_replaces_its_own_rows_and_keeps_the_others(results):
    evaluate(results, env_param={"gain": [1, 2]})
    evaluate(results, env_param={"gain": [2, 3]}, episodes=8)
    found = sorted(
        (float(row["env.gain"]), float(row["episodes"])) for row in saved(results.folder)
    )
    assert found == [(1, 16)] * 2 + [(2, 8)] * 2 + [(3, 8)] * 2


def test_controllers_of_the_same_name_are_scored_apart(results):
    table = evaluate(results, controller=[lambda s, p: 0, lambda s, p: 1])
    assert len(set(table["agent"])) == len(saved(results.folder)) == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"episodes": 0}, "--episodes"),
        ({"env_param": {"gian": 2}}, "gain"),
        ({"env_param": {"gain": "random:2:1"}}, "LOW below HIGH"),
        ({"env_param": {"max_steps": "random:2:9"}}, "cannot be random"),
        ({"controller": "pid"}, "file.py:name"),
        ({"controller": 3}, "function"),
        ({"controller": lambda state: 0}, r"f\(state, params\)"),
        ({"controller": lambda s, p: 0.5}, "must return"),
        ({"controller": lambda s, p: jnp.zeros(2, int)}, "must return"),
        ({"controller": lambda s, p: None}, "returns None"),
        ({"controller": lambda s, p: 1 if s > 0 else 0}, "jnp.where"),
        ({"controller": lambda s, p: 2}, "action that the task lacks"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(results, options, words):
    with pytest.raises(InputError, match=words):
        evaluate(results, **options)
    assert not (results.folder / "evaluation.csv").exists()


def test_random_physics_are_drawn_for_each_episode_and_last_through_it():
    paid = {"step": lambda key, x, action, params: (x, params.gain, False)}
    task = SimpleNamespace(**vars(LOTTERY) | paid)
    trainer = jaxdqn.make_trainer(env=task, env_param={"gain": "random:2:3"})
    one, four = (
        episodes.play_by(
            trainer.problem,
            lambda now: jnp.zeros(256, int),
            jax.random.key(0),
            256,
            trainer.hyper,
            n,
        ).earned.total
        for n in (1, 4)
    )
    assert 2 <= one.min() < 2.05 and 2.95 < one.max() <= 3 and len(np.unique(one)) > 250
    np.testing.assert_allclose(four, 4 * one, rtol=1e-6)


@pytest.mark.slow
def test_a_format_1_folder_is_evaluated_and_its_report_shows_it(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "old")
    table = evaluate(folder, env_param={"force": [0.001, 0.002]}, controller=idle)
    assert len(table["return"]) == 2 * (len(jaxdqn.load(folder).runs()["run"]) + 1)
    assert "force=0.002" in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_tanks_example_learns_on_random_physics_and_its_lqr_regulates(tmp_path):
    results = sweep(tmp_path, env=tanks, env_param={"valve": "random:0.08:0.12"}, steps=16_000)
    controllers = [tanks.lqr, lambda levels, params: tanks.STEADY]
    *agents, lqr, steady = evaluate(results, controller=controllers, episodes=256)["return"]
    assert min(lqr, max(agents)) > steady
