"""The answer in words, of studies whose truth is known."""

import numpy as np

from jaxdqn.store import audits, files
from tests.made_up import made_up_results

GAINS = {("none", None): 0, ("bonus", 1): 5, ("bonus", 9): -5}
GAINS |= {("potential", 1): 0, ("potential", 9): 2}


def lines(results):
    question, *rest = results.answer().splitlines()
    return question, dict(line.strip().split(": ", 1) for line in rest)


def shaped(folder):
    def curve(s, steps):
        return np.full(len(steps), 10.0 + GAINS[s.shaping, s.coef])

    shapings = ["none", "bonus", "potential"]
    return made_up_results(folder, curve, shaping=shapings, coef=[1, 9], seeds=64)


def test_it_says_what_helped_hurt_and_made_no_difference(tmp_path):
    question, said = lines(shaped(tmp_path))
    assert question.startswith("Does reward shaping help on toy? Each is compared with no shaping")
    assert said["Helped"].startswith("bonus coef=1 learned faster (auc +6.5")
    assert said["Hurt"].startswith("bonus coef=9 learned more slowly (auc -6.5")
    assert said["No difference"].startswith("potential coef=1 (equivalent within")
    assert said["Next"].startswith("bonus coef=1 did best. See whether it keeps the task")


def test_a_winner_that_changes_the_task_is_not_simply_recommended(tmp_path):
    results = shaped(tmp_path)
    row = dict.fromkeys(audits.NUMBERS, 1.0) | {"env": "toy", "signal": "speed", "gamma": 0.99}
    verdicts = {"bonus": "costs 1.5 (0.4 discounted)", "potential": audits.PRESERVES}
    rows = [row | {"shaping": name, "verdict": verdict} for name, verdict in verdicts.items()]
    files.write_csv(tmp_path / audits.TABLE, files.as_table(rows))
    _, said = lines(results)
    assert said["Changed the task"] == "bonus coef=1 (costs 1.5)."
    assert said["Kept the task"] == "potential coef=1."
    assert said["Next"].endswith("(costs 1.5). If that matters, use potential coef=9.")


def test_each_task_has_its_own_answer(tmp_path):
    def curve(s, steps):
        return np.full(len(steps), 1000.0 * s.lr if s.env == "big" else 0.01 / s.lr)

    big, small = (
        made_up_results(tmp_path, curve, env=["big", "small"], lr=[1, 2]).answer().split("\n\n")
    )
    assert "help on big?" in big and "Helped: big lr=2" in big and "Hurt" not in big
    assert "help on small?" in small and "Hurt: small lr=2" in small and "Helped" not in small
    assert "keep the baseline" in small


def test_physics_alone_stay_in_one_answer(tmp_path):
    assert made_up_results(tmp_path, env_param={"cost": [1, 2, 3]}).answer().count("?") == 1


def test_a_gain_over_a_poor_baseline_is_not_recommended(tmp_path):
    def curve(s, steps):
        return np.full(len(steps), 100.0 if s.lr == 2 else 10.0 + 20 * (s.shaping != "none"))

    _, said = lines(made_up_results(tmp_path, curve, shaping=["none", "potential"], lr=[1, 2]))
    assert said["Next"].startswith("potential lr=1 beat its own baseline, but none lr=2 scored")


def test_advice_for_a_diverged_baseline_and_for_a_task_that_nothing_solves(tmp_path):
    results = made_up_results(tmp_path, diverges=lambda s, seed: s.lr == 1, lr=[1, 2], solved_at=0)
    advice = lines(results)[1]["Next"]
    assert advice.startswith("No run solved the task") and "another as --baseline" in advice
