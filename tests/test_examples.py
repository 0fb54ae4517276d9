"""Every example, at a small size. Each must learn, or change learning as it says."""

import ast

import jax
import numpy as np
import pytest

import jaxdqn
from examples import (
    above_average,
    advantage_learning,
    count_bonus,
    double_pendulum,
    minatar_conv,
    own_vmap,
    tensorboard_stream,
)
from tests.helpers import ROOT, TINY, sweep

SMALL = TINY | {"quiet": True, "seeds": 1, "report": False}
UNTRAINED = 1e-20  # a learning rate


def gain(results):
    """Of the trained agents' mean return over the untrained ones'."""
    runs = results.runs()
    idle = runs["lr"] == UNTRAINED
    return runs["kept_return"][~idle].mean() - runs["kept_return"][idle].mean()


def test_double_pendulum(tmp_path):
    longer = {"steps": 64_000, "buffer_size": 32_000, "lr": [UNTRAINED, 0.003], "report": True}
    results = double_pendulum.main(out=tmp_path, **SMALL | longer)
    assert results.runs()["shaping"].tolist() == ["none", "none", "potential", "potential"]
    assert results.policy(1)(np.zeros((5, 6))).shape == (5,) and (tmp_path / "best.gif").exists()
    assert gain(results) > 20


@pytest.mark.slow
def test_minatar_conv(tmp_path):
    longer = {"steps": 48_000, "buffer_size": 16_000, "lr": [UNTRAINED, 0.002], "test_episodes": 32}
    results = minatar_conv.main(
        out=tmp_path, env_param={"max_steps_in_episode": 100}, **SMALL | longer
    )
    assert results.policy(0).q_values(np.zeros((10, 10, 4))).shape == (3,)
    assert gain(results) > 1


def test_tensorboard_stream(tmp_path):
    longer = {"steps": 32_000, "buffer_size": 16_000}
    results = tensorboard_stream.main(str(tmp_path / "log"), out=tmp_path / "out", **SMALL | longer)
    (events,) = (tmp_path / "log").iterdir()
    assert events.read_bytes().count(b"epsilon/run") == TINY["evals"]
    assert results.runs()["kept_return"][0] > 800  # it swings up and stays there


def test_own_vmap():
    curves = own_vmap.main(seeds=2, **TINY | {"steps": 9600})
    assert curves.shape == (3, 2, 4) and not np.array_equal(curves[0], curves[1])
    assert (curves[1].max(axis=1) > -180).all()  # an untrained car scores -200


@pytest.mark.slow
def test_study_file(tmp_path):
    results = sweep(tmp_path, config=ROOT / "examples" / "study.toml", seeds=1, steps=32_000)
    baselines = {" ".join(label.split()[:2]) for label in results.compare()["baseline"]}
    assert baselines == {"none env.force=0.0008", "none env.force=0.001"}
    assert np.median(results.runs()["kept_return"]) > -190


@pytest.mark.parametrize("example", [count_bonus, advantage_learning, above_average])
def test_an_idea_is_short_and_uses_only_public_names(example):
    text = (ROOT / example.__file__).read_text(encoding="utf-8")
    assert len(text.splitlines()) < 30 and "from jaxdqn" not in text
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "jaxdqn":
            assert node.attr in jaxdqn.__all__


def test_the_count_bonus_fades_and_finds_the_goal_that_dithering_misses(tmp_path):
    short = {"hold": 1, "steps": 48_000, "buffer_size": 16_000, "seeds": 4}
    results = sweep(tmp_path, shaping=count_bonus, coef=[0, 3], **short)
    runs, curves = results.runs(), results.curves()
    plain, curious = (runs["kept_return"][runs["coef"] == coef] for coef in (0, 3))
    assert curious.mean() > plain.mean() + 20
    paid = (curves["shaped_return"] - curves["train_return"]).reshape(2, 4, -1).mean(axis=1)
    assert np.allclose(paid[0], 0) and paid[1, 0] > paid[1, -1] > 0


def test_advantage_learning_widens_the_action_gap(tmp_path):
    longer = {"steps": 32_000, "buffer_size": 16_000, "shaping": "bonus", "coef": 10}
    results = sweep(tmp_path, rule=advantage_learning.rule, param={"gap": [0, 0.7]}, **longer)
    obs = np.random.default_rng(0).uniform((-1, -0.04), (0.3, 0.04), (500, 2))
    gaps = [np.ptp(results.policy(run, "final").q_values(obs), axis=1).mean() for run in range(4)]
    assert min(gaps[2:]) > 1.3 * max(gaps[:2])


def test_the_admission_rule_keeps_the_better_episodes():
    # Actions stay random, so that the same episodes are offered whatever is learnt.
    random = {"eps_end": 1, "steps": 24_000, "buffer_size": 24_000, "hidden": "8"}
    trainer = jaxdqn.make_trainer(
        env="pendulum", replay=above_average, param={"luck": 0}, **TINY | random
    )

    @jax.jit
    def trained(luck):
        hyper = trainer.hyper._replace(param={"luck": luck})
        state = trainer.init(jax.random.key(0), hyper)
        return trainer.advance(state, hyper, trainer.schedule.rounds).agent

    choosy, lax = trained(0.0), trained(1.0)
    sizes = [int(agent.replay.extra.size) for agent in (choosy, lax)]
    rewards = [
        trainer.format.unpack(agent.replay.rows).reward[:size].mean()
        for agent, size in zip((choosy, lax), sizes, strict=True)
    ]
    assert 0 < sizes[0] < 0.8 * sizes[1] and rewards[0] > rewards[1]
    assert not np.array_equal(choosy.learner.params, lax.learner.params)
