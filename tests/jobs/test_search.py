"""The search: what it refuses, what it spends, whom it picks, and resuming."""

import math
import time

import numpy as np
import pytest

import jaxdqn
from jaxdqn.jobs import auditing
from jaxdqn.jobs.searching import FRESH_SEEDS, Search
from jaxdqn.jobs.training import Workshop
from jaxdqn.settings.space import Space, Spending
from jaxdqn.settings.study import resolve
from jaxdqn.store import audits, searches
from jaxdqn.views import search_text
from jaxdqn.views.console import Screen
from tests.helpers import TINY, assert_same_runs, command, flags, start

BONUS = {"shaping": "bonus", "coef": "log:1:100"}


def search(out, **settings):
    usual = {"env": "mountain_car", "budget": 30, "quiet": True, "report": False}
    return jaxdqn.run_search(out=out, **usual | TINY | settings)


def spent(results):
    return len(results.runs()["run"]) + len(jaxdqn.load(results.folder / "trials").runs()["run"])


def trials(results):
    return searches.read(results.folder / searches.TRIALS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing to search"),
        ({"lr": "log:0:1"}, "ends above 0"),
        ({"lr": "lin:1:0.1"}, "LOW below HIGH"),
        ({"lr": ["log:0.1:1", 2]}, "one range"),
        ({"gamma": "lin:0.9:1.5"}, "--gamma"),
        ({"batch_size": "log:32:4096"}, "--buffer-size"),
        ({"evals": [2, 4]}, "how runs are measured"),
        ({"env_param": {"force": "lin:0.001:0.002"}}, "changes the task"),
        ({"param": {"speed": "lin:0:1"}}, "--param speed"),
        (BONUS | {"budget": 29}, "--budget"),
        (BONUS | {"budget": 30.5}, "--budget"),
        (BONUS | {"shaping": ["none", "bonus"], "for_each": "shaping"}, "from 60"),
        (BONUS | {"measure": "speed"}, "--measure"),
        (BONUS | {"for_each": "coef"}, "has a list"),
        (BONUS | {"seeds": 4}, "budget"),
        (BONUS | {"baseline": "param.speed=0"}, "no effect"),
        (BONUS | {"baseline": "env=pendulum"}, "changes the task"),
        (BONUS | {"lr": [0.1, 1], "for_each": "lr", "baseline": "coef=1"}, "as lr=0.1"),
    ],
)
def test_mistakes_are_refused_before_anything_compiles(tmp_path, monkeypatch, settings, message):
    monkeypatch.delattr(Workshop, "try_out")
    with pytest.raises(jaxdqn.InputError, match=message):
        search(tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arms", [1, 2, 5])
def test_the_budget_holds_and_every_round_adds_a_seed(arms):
    for budget in [*range(30 * arms, 700, 7), 100_000]:
        planned = Spending.of(budget, arms)
        for count in {2, 3, planned.candidates // 2, planned.candidates - 1, planned.candidates}:
            s = planned.having_tried(count)
            assert arms * (s.candidates + s.racing) + max(arms, 2) * s.confirming <= budget
            assert s.finalists * math.ceil(math.log2(s.finalists)) <= s.racing


def test_a_range_that_compiles_anew_has_few_values():
    config = jaxdqn.Config(env="mountain_car", batch_size="log:16:256", n_step="lin:1:3")
    space = Space.of(resolve(config, searching=True), None)
    assert space.lists == {"batch_size": [16, 32, 64, 128, 256], "n_step": [1, 2, 3]}


def test_a_search_confirms_repeats_and_gives_a_config(tmp_path):
    settings = BONUS | {"hold": "lin:1:30", "baseline": "coef=7"}
    results = search(tmp_path / "a", **settings)
    best, runs = results.best(), results.runs()
    assert spent(results) <= 30 and runs["seed"].min() == FRESH_SEEDS
    assert all(1 <= row["coef"] <= 100 and row["hold"].is_integer() for row in trials(results))
    assert best["low"][0] <= best["score"][0] <= best["high"][0]
    assert runs["coef"][[0, -1]].tolist() == [7, best["coef"][0]]
    assert set(results.compare()["combination"]) == {1}

    tables = [(results.folder / name).read_text() for name in (searches.BEST, searches.TRIALS)]
    assert spent(search(tmp_path / "a", **settings)) == spent(results)
    assert tables == [(results.folder / x).read_text() for x in (searches.BEST, searches.TRIALS)]
    with pytest.raises(jaxdqn.InputError, match="other --budget"):
        search(tmp_path / "a", **settings, budget=40)

    config = results.folder / searches.CONFIG
    again = jaxdqn.run(config=config, seeds=1, out=tmp_path / "b", quiet=True, report=False)
    assert [c.settings for c in again.combinations] == [results.combinations[1].settings]


def test_diverging_candidates_lose(tmp_path):
    results = search(tmp_path / "a", shaping="bonus", coef=[1, 2, 1e30])
    assert results.best()["coef"][0] < 3 and spent(results) <= 30
    assert [row["score"] is None for row in trials(results)] == [False, False, True]
    legend = search_text.responses(trials(results)).legends[0]
    assert legend.texts[-1].get_text() == "diverged"
    with pytest.raises(jaxdqn.InputError, match="Every candidate diverged"):
        search(tmp_path / "b", shaping="bonus", coef="log:1e29:1e30")


@pytest.mark.parametrize(("margin", "winner"), [(1.5, 2), (0.5, 3)])
def test_within_the_margin_one_that_keeps_the_optimum_wins(tmp_path, monkeypatch, margin, winner):
    def scored_by_coef(self, wanted):
        train(self, wanted)
        return [np.full(count, point["coef"]) for point, count in wanted]

    def verdicts(combinations, *_):
        return [audits.PRESERVES if c.coef == 2 else "costs 9" for c in combinations]

    train = Search._train
    monkeypatch.setattr(Search, "_train", scored_by_coef)
    monkeypatch.setattr(auditing, "verdicts", verdicts)
    settings = {"shaping": "bonus", "coef": [2, 3], "margin": margin, "report": False}
    config = jaxdqn.Config(env="mountain_car", out=tmp_path, **TINY | settings)
    assert Search(config, 30, "auc", None, Screen(True)).run().best()["coef"][0] == winner


@pytest.mark.slow
def test_arms_with_a_python_object_and_their_report(tmp_path):
    def terms(transition, params, *, speed=0.0):
        return speed * abs(transition.next_state.velocity)

    settings = {"shaping": ["none", terms], "param": {"speed": "lin:0:50"}, "report": True}
    results = search(tmp_path, **settings, for_each="shaping", budget=60)
    assert results.best()["shaping"].tolist() == ["none", "python:terms"]
    assert spent(results) <= 60 and set(results.compare()["combination"]) == {1}
    assert "The search" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_killed_search_resumes_to_the_same_result(tmp_path):
    settings = BONUS | {"env": "mountain_car", "budget": 60, "report": False}
    words = flags(**TINY | settings, out=tmp_path / "killed")
    process = start("search", *words)
    while process.poll() is None and not any(tmp_path.glob("killed/trials/parts/*.npz")):
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert not (tmp_path / "killed" / searches.BEST).exists()
    assert command("search", *words).returncode == 0

    whole, killed = search(tmp_path / "whole", **settings), jaxdqn.load(tmp_path / "killed")
    assert_same_runs(whole, killed)
    assert trials(whole) == trials(killed)
