import csv
import json
import runpy
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from flax import linen as nn
from scipy.stats import trim_mean

import jaxdqn
from jaxdqn.agent import scales
from jaxdqn.agent.network import q_values
from jaxdqn.analysis.policy import Stored
from jaxdqn.loading.builder import prepare
from jaxdqn.settings.config import RUN_SETTINGS
from tests.helpers import TINY, sweep, trained

OBS = np.random.default_rng(0).uniform([-1.2, -0.07], [0.6, 0.07], (50, 2)).astype(np.float32)


def test_the_files_hold_what_the_docs_promise(study):
    runs, summary = (pd.read_csv(study.folder / name) for name in ("runs.csv", "summary.csv"))
    assert runs.run.tolist() == list(range(15)) and runs.seed.tolist() == list(range(5)) * 3
    assert set(RUN_SETTINGS) <= set(runs) & set(summary) and set(runs.status) == {"ok"}
    curves = pd.DataFrame(study.curves())
    np.testing.assert_allclose(curves.groupby("run")["return"].mean(), runs.auc)
    assert curves.step.unique().tolist() == [800, 1600, 2400, 3200]
    np.testing.assert_allclose(
        runs.groupby("combination").auc.agg(trim_mean, 0.25), summary.auc_iqm
    )
    solved = curves[curves["return"] >= -110].groupby("run").step.min()
    np.testing.assert_array_equal(runs.steps_to_solve, solved.reindex(runs.run))
    timing = json.loads((study.folder / "manifest.json").read_text())["timing"]
    assert (timing["env_steps"], timing["updates"]) == (15 * 3200, 15 * (200 - 62))
    assert timing["train_s"] > 0 and timing["compile_s"] > 0


def test_reports_never_see_shaped_rewards(study):
    last = pd.DataFrame(study.curves()).query("run >= 10 and step == 3200")
    assert last["return"].between(-200, -80).all() and last.train_return.between(-200, -80).all()
    assert (last.shaped_return > 0).all()


def test_seeds_differ_and_combinations_share_their_random_numbers(study):
    first = [study.stored(run, 0).params for run in (0, 1, 5)]  # saved during the warm-up
    assert not np.allclose(first[0], first[1])
    np.testing.assert_array_equal(first[0], first[2])
    curves = study.combinations[0].curves
    assert curves[0, -1, 1] != curves[1, -1, 1]


def test_a_policy_takes_one_observation_or_many_in_numpy_or_jax(study):
    policy = jaxdqn.load(study.folder).policy(7)
    actions = policy(OBS)
    assert actions.shape == (50,) and policy.q_values(OBS[0]).shape == (3,)
    assert [policy(obs.tolist()) for obs in OBS] == actions.tolist()
    np.testing.assert_array_equal(jax.jit(policy)(OBS), actions)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        policy(np.zeros(4))
    with pytest.raises(jaxdqn.InputError, match="no run 99"):
        study.policy(99)


def test_make_trainer_repeats_a_run_of_the_command(study):
    trainer = jaxdqn.make_trainer(shaping="bonus", coef=10, **TINY)
    state = trained(trainer, seed=2)
    # The two are compiled differently, and Adam magnifies the rounding of a tiny gradient.
    gaps = np.abs(state.agent.learner.params - study.stored(7, "final").params)
    assert np.quantile(gaps, 0.95) < 1e-3 and gaps.max() < 1e-2
    assert (trainer.act(state, OBS, kept=True) == study.policy(7)(OBS)).mean() > 0.9


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "tanh"])
@pytest.mark.parametrize("extras", [False, True])
def test_the_trained_the_numpy_and_the_exported_network_are_a_flax_one(
    activation, extras, tmp_path
):
    outputs = 16 if extras and activation == "tanh" else 1
    study, builder = prepare(
        jaxdqn.Config(
            env="mountain_car", hidden="8x5", activation=activation, dueling=extras,
            activate_output=extras, rule="quantile" if outputs > 1 else "dqn",
        )
    )  # fmt: skip
    (settings,) = study.combinations
    network = builder.problem(settings).network
    fixed = scales.first(network.encoding, np.float32(0.1))
    params = 0.5 * np.random.default_rng(0).normal(size=network.size).astype("f")
    inputs = (OBS - [-0.3, 0]) / [0.9, 0.07]
    activate = (lambda x: nn.leaky_relu(x, 0.2)) if activation == "leaky_relu" else None
    activate = activate or getattr(nn, activation)

    @jax.jit
    def in_flax(x):
        for i, layer in enumerate(network.unflatten(params).values()):
            given = {"kernel": layer["kernel"].T, "bias": layer["bias"]}
            x = nn.Dense(len(layer["bias"])).apply({"params": given}, x)
            x = activate(x) if extras or i < 2 else x
        x = x.reshape(len(x), -1, outputs).mean(axis=2)
        return x[:, 3:] + x[:, :3] - x[:, :3].mean(axis=1, keepdims=True) if extras else x

    expected = np.array(in_flax(inputs))
    trains = jax.jit(lambda: q_values(network.outputs(network.weights(params, fixed), OBS)).T)()
    np.testing.assert_allclose(trains, expected / 0.1, atol=1e-4)
    stored = Stored(params, jax.tree.map(np.asarray, fixed)._asdict())
    task = {"obs_shape": [2], "num_actions": 3, "outputs": outputs}
    policy = jaxdqn.Policy(settings, task, stored)
    np.testing.assert_allclose(policy.q_values(OBS), expected / 0.1, atol=1e-4)
    policy.export(tmp_path / "agent.py")
    exported = runpy.run_path(str(tmp_path / "agent.py"))["policy"]
    np.testing.assert_allclose(exported.q_values(OBS), expected / 0.1, atol=1e-4)


def test_loading_and_an_exported_policy_need_no_jax(study, tmp_path):
    study.policy(3).export(tmp_path / "agent.py")
    code = (
        "import sys, agent; assert 'jaxdqn' not in sys.modules; import jaxdqn;"
        f"policy = jaxdqn.load({str(study.folder)!r}).policy(3); x = [-0.5, 0.01];"
        "print(policy(x) == agent.policy(x), 'jax' in sys.modules)"
    )
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert out.split() == ["True", "False"]


def test_a_diverged_run_has_no_score_and_spares_the_others(study, tmp_path):
    results = sweep(tmp_path, lr=[study.settings(0).lr, 1e25], seeds=5, solved_at=-200)
    with open(tmp_path / "runs.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == ["ok"] * 5 + ["diverged"] * 5
    assert [row["steps_to_solve"] for row in rows] == ["800"] * 5 + [""] * 5
    summary = pd.DataFrame(results.summary())
    assert (summary.solved.tolist(), summary.diverged.tolist()) == ([5, 0], [0, 5])
    assert np.isnan(summary.kept_return_iqm[1])
    np.testing.assert_array_equal(summary.steps_to_solve_iqm, [800, np.nan])
    assert [row["diverged_at"] for row in rows] == [""] * 5 + ["1600"] * 5
    assert [bool(row["diverged_why"]) for row in rows] == [False] * 5 + [True] * 5
    assert results.compare()["diverged"].tolist() == [5, 5]
    np.testing.assert_allclose(
        results.stored(4, "final").params, study.stored(4, "final").params, atol=1e-4
    )


def test_a_study_in_which_everything_diverges_still_reports(tmp_path):
    results = sweep(tmp_path, report=True, lr=[1e25, 1e30], seeds=5)
    assert set(results.compare()["verdict"]) == {"diverged in 5 of 5 runs"}
    assert "10 of 10 runs diverged" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.warns(UserWarning, match="Run 0 diverged"):
        results.policy(0)


def test_comparisons_are_paired_by_seed_against_any_baseline(study):
    runs, found = pd.DataFrame(study.runs()), pd.DataFrame(study.compare("shaping=bonus coef=10"))
    row = found.query("label == 'bonus coef=1000' and measure == 'auc'").iloc[0]
    assert row.baseline == "bonus coef=10" and len(found) == 4
    assert row.difference == pytest.approx((runs.auc[10:].values - runs.auc[5:10].values).mean())
