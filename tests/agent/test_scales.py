"""What adapts to a task: the scales, exploration and returns, and the inputs of a network."""

import runpy
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdqn
from jaxdqn.agent import actor, experience, exploration, learner, scales
from jaxdqn.agent.inputs import Scales
from jaxdqn.agent.network import q_values
from jaxdqn.agent.target import Target
from jaxdqn.analysis.policy import Stored, named_scales
from jaxdqn.fast import noise
from jaxdqn.fast.layers import convolve
from jaxdqn.fast.layout import Layout
from jaxdqn.loading.builder import prepare
from jaxdqn.settings.shapes import Conv
from tests.data import probes
from tests.helpers import sweep, trained, weights_of

KEY = jax.random.key(0)
STREAK = 25  # good moves in a row, which random play does not manage


class Chase:
    """Move to a mark and stay near it. Each good move pays, and a long streak brings the extras."""

    class Params(NamedTuple):
        reward_unit: float = 1.0
        feature_unit: float = 1.0
        late_reward: float = 0.0
        late_feature: float = 0.0
        max_steps: int = 40

    NUM_ACTIONS, OBS_CATEGORIES, TIME_LIMIT = 2, 0, "truncates"

    def reset(key, params):
        return jnp.append(jax.random.uniform(key, (2,)), 0)

    def step(key, state, action, params):
        place, mark, streak = state
        moved = place + 0.2 * action - 0.1
        good = jnp.abs(moved - mark) < jnp.maximum(jnp.abs(place - mark), 0.15)
        reward = good * (params.reward_unit + params.late_reward * (streak >= STREAK))
        return jnp.stack([moved, mark, good * (streak + 1)]), reward, False

    def observe(state, params):
        late = params.late_feature * (state[2] >= STREAK)
        return jnp.append(state * params.feature_unit, late)


ADAPTIVE = {"env": Chase, "reward_scale": "auto", "scale_obs": True, "explore": "ladder"}
SHORT = ADAPTIVE | {"num_envs": 4, "steps": 1200, "warmup": 40, "buffer_size": 400, "hidden": "8"}
SHORT |= {"target_period": 40, "batch_size": 32, "lr": 1e-3, "gamma": 0.5, "double": True}
SHORT |= {"n_step": 3, "cut_returns": True, "eps_fraction": 0.2}
SHORT |= {"evals": 3, "snapshots": 3, "eval_episodes": 2}


@cache
def short_run():
    trainer = jaxdqn.make_trainer(**SHORT)
    return trainer, jax.device_get(trained(trainer))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def values_of(network, params, scales, obs):
    def values():
        return q_values(network.outputs(network.weights(params, scales), obs.reshape(len(obs), -1)))

    return np.array(jax.jit(values)()).T


@pytest.mark.parametrize(
    "settings",
    [
        {"dueling": False, "target_period": 100},
        {"dueling": True, "polyak": 0.1},
        {"dueling": True, "rule": "quantile", "target_period": 100},
    ],
)
def test_an_adaptation_leaves_the_values_as_they_are(settings):
    """The car declares its range, so only the values' scales move."""
    trainer = jaxdqn.make_trainer(reward_scale="auto", hidden="8x5", batch_size=4, **settings)
    problem, network, obs = trainer.problem, trainer.problem.network, 0.05 * normal(20, 2)
    target = Target(network, trainer.static.target_period, trainer.hyper)

    @jax.jit
    def before_and_after():
        old = learner.init(problem, KEY, trainer.hyper)
        one = jnp.float32(1)
        known = old.scales._replace(value_mean=-3 * one, value_spread=2 * one, largest_reward=one)
        old = learner.Learner(*normal(2, network.size), old.optimizer, known, known, old.updates)
        seen = scales.Seen.first(network.encoding, obs, 4)._replace(adaptations=5.0)
        seen = seen.with_step(network.encoding, known, obs, jnp.ones(len(obs)))
        new, _ = learner.adapt(problem, old, seen.with_update(known, jnp.arange(10.0, 50, 10), 1.0))
        return new.scales, *(
            [
                network.outputs(w, obs)
                for w in (network.weights(x.params, x.scales), target.weights(x))
            ]
            for x in (old, new)
        )

    new, before, after = before_and_after()
    assert new.value_mean > -1 and new.value_spread > 4
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_cached_and_plain_targets_learn_the_same():
    fast, expected = short_run()
    assert fast.layout.cached, "these settings no longer exercise the cache"
    assert len(set(expected.record.snapshots.scales.value_spread)) == 3
    found = trained(jaxdqn.Trainer(fast.problem, fast.hyper, Layout())).agent.learner
    np.testing.assert_allclose(found.params, expected.agent.learner.params, atol=1e-4)


@pytest.mark.slow
def test_training_is_the_same_whatever_the_evaluations():
    expected = short_run()[1].agent.learner
    found = trained(jaxdqn.make_trainer(**SHORT | {"evals": 7})).agent.learner
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("progress, left", [(0.25, 0.5), (1.0, 0.0)])
def test_each_rung_of_the_ladder_has_its_share_of_random_steps_and_its_hold(progress, left):
    envs, steps = 8, 400_000
    trainer = jaxdqn.make_trainer(
        env=probes.Constant, env_param={"max_steps": steps}, explore="ladder", num_envs=envs,
        eps_start=1, eps_fraction=0.5, n_step=2, cut_returns=True, hidden="1",
    )  # fmt: skip
    problem, hyper = trainer.problem, trainer.hyper

    @jax.jit
    def play(progress):
        weights = weights_of(trainer, jnp.zeros(problem.network.size))  # the first action is best

        def step(old, draws):
            new, action, cut = actor.act(problem, old, weights, draws)
            out = problem.step(noise.as_key(draws.key), new.now.state, action, hyper)
            after, *_ = actor.follow(problem, new, out, out.reward, draws, progress, hyper)
            return after, (new.hold, action, cut)

        draws = actor.draw(problem, KEY, jnp.arange(steps), jnp.full(steps, progress), hyper)
        return jax.lax.scan(step, actor.init(problem, KEY, hyper), draws)[1]

    hold, action, cut = jax.device_get(play(progress))
    shares = left + (1 - left) * np.geomspace(*exploration.FLOORS, envs)
    longest = np.resize(exploration.HOLDS, envs)
    error = np.sqrt(shares * longest / steps)  # a bound on the standard error
    np.testing.assert_array_less(abs((hold > 0).mean(axis=0) - shares), 3 * error)
    assert (hold.max(axis=0) <= longest).all() and (hold.max(axis=0) > 0.8 * longest).all()
    held = hold[:-1] > 1
    np.testing.assert_array_equal(action[1:][held], action[:-1][held])
    np.testing.assert_array_equal(cut, action != 0)


@pytest.mark.parametrize("n", [2, 5])
def test_cut_returns_equal_a_plain_loop(n):
    random, (obs, next_obs, reward) = np.random.default_rng(n), normal(3, 200, 1)
    last, cut = random.random((2, 200, 1)) < 0.2
    terminal = last & (random.random((200, 1)) < 0.5)
    discount = np.where(terminal, 0, 0.9).astype(np.float32)
    steps = experience.Experience(
        obs, None, obs, reward, discount, next_obs, None, last, last, None
    )
    window = jax.tree.map(lambda x: np.zeros_like(x[: n - 1]), steps)
    got = jax.device_get(jax.lax.scan(lambda w, x: experience.fold(w, *x), window, (steps, cut))[1])
    for t in range(200 - n):
        end = t
        while end < t + n - 1 and not last[end] and not cut[end + 1]:
            end += 1
        row = jax.tree.map(lambda x, t=t: x[t + n - 1], got)
        total = sum(0.9 ** (k - t) * reward[k] for k in range(t, end + 1))
        assert row.reward == pytest.approx(total, abs=1e-5)
        assert row.discount == pytest.approx(0.9 ** (end - t) * discount[end])
        assert (row.obs, row.next_obs) == (obs[t], next_obs[end])


def test_cut_returns_reach_replay():
    trainer, state = short_run()
    discount = trainer.format.unpack(state.agent.replay.rows).discount
    # The time limit alone would shorten two returns in each episode.
    assert np.mean(discount > 0.5**3) > 1.5 * 2 / 40


@pytest.mark.parametrize(
    "image, stride",
    [((1, 10, 10, 4), 1), ((3, 13, 17, 2), 2), ((2, 7, 29, 1), 3), ((1, 2, 45, 3), 2)],
)
def test_the_convolution_is_that_of_lax(image, stride):
    frames, height, width, channels = image
    conv, x = Conv.of(height, width), normal(*image, 5)
    kernel, bias = normal(6, conv.size, conv.size, frames * channels), normal(6)
    assert conv.stride == stride
    layer = {"kernel": kernel.reshape(6, -1), "bias": bias}
    found = jax.jit(lambda: convolve(layer, x, conv, "relu"))()

    pictures = x.transpose(4, 0, 3, 1, 2).reshape(5, -1, height, width)
    padding = [(0, stride - 1)] * 2  # so that no pixel is left out
    out = jax.lax.conv_general_dilated(
        pictures, kernel.transpose(0, 3, 1, 2), (stride,) * 2, padding
    )
    expected = np.maximum(np.array(out) + bias[:, None, None], 0).reshape(5, -1).T
    np.testing.assert_allclose(found, expected, atol=1e-4)


class Rooms(Chase):
    OBS_CATEGORIES = (0, 4, 0, 3)

    def observe(state, params):
        return jnp.stack([state[0], state[2] % 4, state[1], state[2] % 3])


class Picture(Chase):
    def observe(state, params):
        return state[0] * normal(13, 11, 2)


def exported(policy, folder):
    policy.export(folder / "agent.py")
    return runpy.run_path(str(folder / "agent.py"))["policy"]


@pytest.mark.parametrize(
    "settings, fact",
    [
        ({"env": Chase, "network": "mlp", "rule": "quantile"}, "close_ups"),
        ({"env": Rooms, "network": "mlp", "history": 2}, "ids"),
        ({"env": Picture, "network": "conv", "activation": "tanh"}, "conv"),
        ({"env": Picture, "network": "conv", "history": 3}, "conv"),
    ],
)
def test_the_numpy_policy_and_its_export_are_the_network_that_trains(settings, fact, tmp_path):
    study, builder = prepare(jaxdqn.Config(hidden="8x5", dueling=True, **ADAPTIVE | settings))
    (s,) = study.combinations
    problem, facts = builder.problem(s), builder.facts(s)
    network, random = problem.network, np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: scales.first(network.encoding, None))
    given = Scales(*(random.uniform(0.5, 2, x.shape).astype(np.float32) for x in shapes))
    params, obs = 0.3 * normal(network.size), 2 * normal(30, *problem.task.obs_shape)
    for i in network.encoding.ids:
        obs[:, i.feature] = random.integers(i.size, size=30)

    stored = Stored(params, named_scales(np.hstack(given), "close_ups" in facts))
    policy, expected = jaxdqn.Policy(s, facts, stored), values_of(network, params, given, obs)
    assert policy.facts[fact] and np.ptp(expected, axis=0).min() > 0.01
    for values in policy.q_values, jax.jit(policy.q_values), exported(policy, tmp_path).q_values:
        np.testing.assert_allclose(values(obs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_each_stored_network_has_its_own_scales(tmp_path):
    trainer, state = short_run()
    results, obs = sweep(tmp_path / "out", seeds=1, **SHORT), normal(20, 4) * [1, 1, 5, 0]
    saved = {i: jax.tree.map(lambda x, i=i: x[i], state.record.snapshots) for i in range(3)}
    saved |= {"kept": state.record.kept, "final": saved[2]}
    for name, (params, given) in saved.items():
        policy = results.policy(0, name)
        assert policy.scales["value_spread"] == pytest.approx(given.value_spread, rel=1e-3)
        expected = values_of(trainer.problem.network, params, given, obs)
        np.testing.assert_allclose(exported(policy, tmp_path).q_values(obs), expected, atol=2e-3)


@cache
def chasing():
    """A function from the chase's parameters to the records of four seeds, with one program."""
    names = "reward_unit", "feature_unit", "late_reward", "late_feature"
    usual = {name: getattr(Chase.Params(), name) for name in names}
    trainer = jaxdqn.make_trainer(
        **ADAPTIVE, env_param=usual, num_envs=16, steps=96_000, warmup=1000, hidden="32x32",
        buffer_size=16_000, batch_size=128, n_step=3, target_period=100,
        lr=2e-3, gamma=0.9, eps_fraction=0.2, evals=20, snapshots=20, eval_episodes=64,
    )  # fmt: skip

    init, advance, rounds = jax.jit(trainer.init), jax.jit(trainer.advance), trainer.schedule.rounds

    def records(start=0.0, **changes):
        """The changes hold from the share `start` of the run."""
        first, then = (
            trainer.hyper._replace(env=jax.tree.map(np.float32, x))
            for x in (usual, usual | changes)
        )
        states = (init(jax.random.key(i), first if start else then) for i in range(4))
        ends = [advance(advance(x, first, int(start * rounds)), then, rounds) for x in states]
        return jax.tree.map(lambda *x: np.stack(x), *(x.record for x in ends))

    return cache(records)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e6, 1e-6])
@pytest.mark.parametrize("name", ["reward_unit", "feature_unit"])
def test_the_units_of_rewards_and_features_leave_the_scores_as_they_are(name, unit):
    usual, scaled = chasing()().curve[..., 0], chasing()(**{name: unit}).curve[..., 0]
    scaled = scaled / (unit if name == "reward_unit" else 1)
    assert usual[:, -1].min() > 39  # of 40
    np.testing.assert_allclose(scaled[:, -1], usual[:, -1], rtol=0.01)
    np.testing.assert_allclose(scaled.mean(axis=1), usual.mean(axis=1), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, value, best",
    [
        ("reward_unit", 1e4, 40e4),
        ("late_feature", 1e4, 40),
        pytest.param(
            "late_reward",
            1e4,
            40 + (40 - STREAK) * 1e4,
            marks=pytest.mark.xfail(
                reason="a rare large reward drowns the small ones that lead to it",
                raises=AssertionError,
            ),
        ),
    ],
)
def test_something_large_that_turns_up_late_does_not_collapse_learning(name, value, best):
    noted = chasing()(start=0.4, **{name: value})
    known = noted.snapshots.scales
    met = known.obs_scale[..., 3] < 1 if name == "late_feature" else known.largest_reward > 1
    assert not met[:, :7].any() and met[:, -1].all()
    assert noted.curve[:, -1, 0].min() > 0.9 * best
