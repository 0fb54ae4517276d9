"""Tables, verdicts and figures of folders whose curves are made up, so that the answer is known."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from benchmarks.calibration import called_rising
from jaxdqn import Config, plots
from jaxdqn.analysis import stats
from jaxdqn.settings.measures import CAUSES, MEASURES
from jaxdqn.settings.study import resolve
from jaxdqn.views import figures, page, verdicts
from jaxdqn.views.console import Screen
from tests.made_up import made_up_results


@pytest.fixture
def made_up(tmp_path):
    return partial(made_up_results, tmp_path)


def drawn(plot, *args, **options):
    return plot(*args, ax=Figure().add_subplot(), **options)


def test_a_diverged_run_has_no_score_and_is_lent_none(made_up):
    results = made_up(
        lambda s, steps: np.full(len(steps), -10 * s["env.cost"]),
        lambda s, seed: s.lr == 2,
        lr=[1, 2], env_param={"cost": [1, 100]}, solved_at=-20, evals=4,
    )  # fmt: skip
    summary, runs = pd.DataFrame(results.summary()), pd.DataFrame(results.runs())
    scores = [f"{name}_{end}" for name in MEASURES for end in ("iqm", "low", "high")]
    assert summary.query("lr == 2")[scores].isna().all(axis=None)
    assert set(results.compare()["verdict"]) == {"diverged in 8 of 8 runs"}
    assert np.isnan(results.compare()["difference"]).all()
    assert set(runs.query("lr == 2").diverged_at) == {16_800}
    assert set(runs.query("lr == 2").diverged_why) == {CAUSES[2]}
    assert runs.query("lr == 1")[["diverged_at", "diverged_why"]].isna().all(axis=None)
    assert f"by step 16,800: {CAUSES[2]}" in results.answer()
    for task in ("toy cost=1", "toy cost=100"):
        assert np.isnan(drawn(plots.response, results, task=task).lines[0].get_ydata()[1])
        sound, lost = drawn(plots.curves, results, task=task).lines
        assert np.isfinite(sound.get_ydata()).all() and np.isnan(lost.get_ydata()).all()


def test_survivors_never_make_a_combination_better(made_up, capsys):
    results = made_up(
        lambda s, steps: np.full(len(steps), s.lr), lambda s, seed: s.lr == 9 and seed > 5,
        lr=[1, 9, 2],
    )  # fmt: skip
    assert results.compare()["verdict"].tolist() == ["diverged in 2 of 8 runs"] * 2 + ["better"] * 2
    rows = verdicts.ranking(results)
    assert [(row["lr"], row["scored"]) for row in rows] == [(2, 8), (1, 8), (9, 6)]
    assert rows[2]["auc_iqm"] == pytest.approx(9 * 1.025)
    assert drawn(plots.curves, results).lines[1].get_ydata() == pytest.approx(9 * 1.025)
    assert len(drawn(plots.spread, results).lines[4].get_xdata()) == 6
    assert set(results.compare("lr=9")["verdict"]) == {
        "no verdict: its baseline diverged in 2 of 8 runs"
    }
    Screen().closing(results)
    for text in (capsys.readouterr().out, page.write(results).read_text("utf-8")):
        assert "2 of 24 runs diverged" in text and CAUSES[2] in text and "from 6 of 8 runs" in text


def test_an_older_part_does_not_say_when_or_why(made_up):
    results = made_up(diverges=lambda s, seed: True, recorded=False)
    assert np.isnan(results.runs()["diverged_at"]).all() and not any(results.runs()["diverged_why"])
    assert results.answer().endswith("toy diverged in 8 of 8 runs.")


CURVES = {
    "rising": lambda s, steps: np.log(steps),
    "falling": lambda s, steps: -np.sqrt(steps),
    "peaked": lambda s, steps: 1 + np.cos(steps * 6 * np.pi / 33_600),
}


@pytest.mark.parametrize(
    "shape, evals, idle",
    [(shape, evals, {}) for shape in CURVES for evals in ([20, 2], [7, 3], [3, 7])]
    # A setting that has no effect here, so that the training is not known to be the same.
    + [(shape, [7, 3], {"lr": [1, 2]}) for shape in ("rising", "falling")]
    + [(shape, [20, 2], {"lr": [1, 2]}) for shape in CURVES],
)
def test_evaluating_less_often_changes_no_verdict(made_up, shape, evals, idle):
    found = pd.DataFrame(made_up(CURVES[shape], evals=evals, **idle).compare())
    assert set(found.verdict) == {stats.UNCLEAR}
    if evals == [20, 2]:
        assert not found.query("measure == 'auc'").difference.any()


def test_a_real_gain_shows_through_different_schedules(made_up):
    cases = [{"lr": 1, "evals": 7}, {"lr": 2, "evals": 3}]
    results = made_up(lambda s, steps: s.lr * np.log(steps), case=cases)
    assert set(results.compare()["verdict"]) == {"better"}


def test_speed_is_compared_over_the_same_steps_and_the_steps_are_shown(made_up, capsys):
    results = made_up(CURVES["rising"], num_envs=[16, 64], evals=40)
    speed = pd.DataFrame(results.compare()).iloc[0]
    assert (speed.difference, speed.auc_steps, speed.verdict) == (0, 400_000, stats.UNCLEAR)
    expected = 1.035 * np.log(np.arange(1, 11) * 40_000).mean()
    np.testing.assert_allclose(results.summary()["auc_iqm"], expected, rtol=1e-6)
    Screen().closing(results)
    text = capsys.readouterr().out
    assert "num_envs=64 steps=1600000" in text and "over the first 400,000 steps" in text


def test_without_common_steps_the_verdict_says_so(made_up):
    results = made_up(steps=[3200, 320_000], evals=2)
    assert results.compare()["verdict"].tolist() == [stats.NO_STEPS, stats.EQUIVALENT]
    assert np.isnan(results.summary()["auc_iqm"]).all()
    assert "has no auc" in page.write(results).read_text("utf-8")


def test_rounding_is_no_difference(made_up):
    results = made_up(lambda s, steps: np.full(len(steps), 10 + 2e-6 * s.lr), lr=[1, 2])
    assert set(results.compare()["verdict"]) == {stats.UNCLEAR}


def test_the_grid_shows_every_difference_and_what_hidden_means(capsys, monkeypatch):
    usual = {"steps": 320_000, "num_envs": 16, "reward_scale": 0.1, "lr": 0.005}
    tasks = {"mountain_car": usual, "pendulum": usual | {"reward_scale": 0.02, "lr": 0.01}}
    monkeypatch.setattr("jaxdqn.settings.study._tuned", lambda: {"tasks": tasks, "thresholds": {}})
    config = Config(env=["mountain_car", "pendulum"], num_envs=[16, 4096], hidden=["64", "32"])
    Screen().grid(resolve(config))
    text = capsys.readouterr().out
    assert "num_envs=4096 hidden=32 steps=102400000 buffer_size=1024000" in text
    assert "reward_scale=auto" in text  # no combination is tuned, if one cannot be
    Screen().grid(resolve(Config(env=["mountain_car", "pendulum"], hidden=["64", "32"])))
    text = capsys.readouterr().out
    assert "pendulum has reward_scale=0.02" in text and "lr=0.01" in text
    assert "2 networks of one layer each" in text and "--hidden 64x32" in text


def test_a_curve_still_rising_is_named_and_a_plateau_is_not(made_up):
    results = made_up(lambda s, steps: np.minimum(steps / 33_600, s.lr), lr=[0.7, 1])
    assert results.summary()["still_rising"].tolist() == [False, True]
    assert "Still rising: lr=1, at the end of training." in results.answer()


@pytest.mark.parametrize("shape", ["normal", "skewed", "failures"])
def test_noise_is_seldom_called_rising(shape):
    assert called_rising(shape, 500) <= 0.025 and called_rising(shape, 500, 10, 0.7) <= 0.025
    assert shape == "failures" or called_rising(shape, 100, 10) >= 0.75


@pytest.mark.parametrize(
    "settings, verdict",
    [
        ({"shaping": ["none", "bonus"], "baseline": "coef=1"}, stats.EQUIVALENT),
        ({"shaping": ["none", "bonus", "potential"], "baseline": "coef=1"}, "no verdict: no base"),
        ({"shaping": ["none", "bonus"], "baseline": "bonus"}, stats.EQUIVALENT),
        ({"shaping": "bonus", "env": ["a", "b"], "baseline": "env=b coef=1"}, "no verdict: no b"),
    ],
)
def test_every_combination_is_compared_or_told_why_not(made_up, settings, verdict):
    results = made_up(coef=[1, 10], **settings)
    found = results.compare()
    assert found["combination"][0] == 0 and found["verdict"][0].startswith(verdict)
    assert {*found["label"], *found["baseline"]} >= {c.label for c in results.combinations}


@pytest.mark.parametrize("other", [{"lr": [1, 2]}, {"double": [True, False]}, {}])
def test_an_axis_of_words_and_numbers_is_drawn(made_up, other):
    makers = figures.others(made_up(reward_scale=[0.01, "auto"], seeds=2, **other))
    assert ("response-auc" in makers) == bool(other)
    assert not other or makers["response-auc"]().axes[0].images


def test_numbers_keep_their_significant_digits():
    found = [verdicts.number(x) for x in (1.4e-5, -0.00123, 0.5, 0, 7.93, -97.66, 123456.7, 2e12)]
    assert found == ["1.40e-05", "-0.00123", "0.500", "0", "7.93", "-97.7", "123,457", "2.00e+12"]
