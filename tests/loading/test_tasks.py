"""A task is read as its author wrote it, or refused by name."""

import runpy
import time

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnax.environments.environment import EnvParams

import jaxdqn
from jaxdqn import InputError, report
from jaxdqn.agent.task import Id
from jaxdqn.analysis.playback import Player, forward_of
from jaxdqn.jobs.sweeping import Sweep
from jaxdqn.loading.builder import prepare
from jaxdqn.loading.tasks import Source
from jaxdqn.store.checkpoints import Checkpoints
from jaxdqn.views import animation
from jaxdqn.views.console import Screen
from tests.data.tasks import Foreign, plain, quiz, shift
from tests.helpers import ROOT, start, sweep


def read(env, **settings):
    """The settings and the task that training would get."""
    study, builder = prepare(jaxdqn.Config(env=env, **settings))
    (only,) = study.combinations
    return only, builder.problem(only).task


def episode(task, action):
    """The rewards of holding one action, and whether the episode then terminated."""
    key, step, rewards = jax.random.key(0), jax.jit(task.step), []
    out = task.reset(key, task.params)
    for _ in range(min(task.max_steps, 50)):
        out = step(key, out.state, action, task.params)
        rewards.append(float(out.reward))
        if out.terminated or out.truncated:
            break
    return rewards, bool(out.terminated)


@pytest.mark.parametrize(
    ("env", "asked", "found"),
    [
        (shift(), "auto", "terminates"),
        (shift(shows_clock=False), "auto", "truncates"),
        (shift(), "truncates", "truncates"),
        (shift(shows_clock=False, TIME_LIMIT="terminates"), "auto", "terminates"),
    ],
)
def test_the_limit_ends_a_task_whose_clock_is_seen(env, asked, found):
    settings, task = read(env, time_limit=asked)
    assert settings.time_limit == found
    assert episode(task, 1) == ([2, 2, 2], found == "terminates")


@pytest.mark.slow
def test_a_deadline_is_announced_and_not_bootstrapped(tmp_path, capsys):
    results = sweep(tmp_path, env=shift(), seeds=1, steps=16_000, quiet=False)
    assert "since the agent sees the clock" in " ".join(capsys.readouterr().out.split())
    assert results.runs()["final_return"][0] == 6
    np.testing.assert_allclose(results.policy(0, "final").q_values([2 / 3, 1]), [1, 2], atol=0.2)


@pytest.mark.parametrize("params", [None, EnvParams()], ids=["no limit", "inherited limit"])
def test_a_limit_that_the_task_does_not_use_cuts_nothing(params):
    assert episode(read(Foreign(spaces.Discrete(2), params))[1], 1) == ([1] * 5, True)


@pytest.mark.parametrize(
    ("space", "count", "least", "most"),
    [
        (spaces.Discrete(3), 3, 0, 2),
        (spaces.Discrete(3, start=-1), 3, -1, 1),
        (spaces.MultiDiscrete([2, 3]), 6, 0, 3),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=5)]), 4, 5, 7),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(4)), 8, 0, 4),
        (spaces.Box(-2, 3, (1,)), 9, -2, 3),
        (spaces.Box(-1, 1, (2,)), 25, -2, 2),
    ],
    ids=str,
)
def test_actions_span_their_space(space, count, least, most):
    _, task = read(Foreign(space), time_limit="truncates", scale_obs=False)
    key = jax.random.key(0)
    state = task.reset(key, task.params).state
    assert task.num_actions == count
    assert [task.step(key, state, a, task.params).reward for a in (0, count - 1)] == [least, most]


def test_the_pendulum_takes_a_graded_torque():
    assert read("pendulum")[1].num_actions == 2
    assert read("pendulum", action_bins=5)[1].num_actions == 5


def test_an_id_is_told_from_a_whole_quantity():
    assert read(quiz(OBS_CATEGORIES=12))[1].ids == (Id(0, 0, 12),)
    assert read(quiz())[1].ids == (Id(0, 0, 24, declared=False),)
    assert not read(quiz(OBS_CATEGORIES=0))[1].ids
    assert not read(plain(observe=lambda x, params: x))[1].ids


@pytest.mark.slow
def test_an_undeclared_id_is_learned(tmp_path):
    assert sweep(tmp_path, env=quiz(), seeds=1, steps=16_000).runs()["kept_return"][0] == 4


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (plain(legal=lambda x, params: jnp.ones(3, bool)), "legal of .* each of its 2 actions"),
        (plain(legal=lambda x, params: jnp.ones(2)), "legal of .* must return a bool"),
        (plain(legal=lambda x, params: jnp.full(2, x != 2)), "legal of .* allows no action"),
        (plain(legal=[True, True]), "legal of .* must be a function"),
        (plain(NUM_ACTIONS=None, ACTION_RANGE=(1, -1)), "ACTION_RANGE.* low below high"),
        (plain(NUM_ACTIONS=None, ACTION_RANGE=(0, np.inf)), "ACTION_RANGE.* must be finite"),
        (plain(NUM_ACTIONS=None, ACTION_RANGE=3), r"ACTION_RANGE .* must be \(low, high\)"),
        (quiz(OBS_CATEGORIES=5), "from 0 to 4 .*OBS_CATEGORIES.* sees 0 to 11"),
        (quiz(OBS_CATEGORIES=(12, 3)), "OBS_CATEGORIES .* each of its 1 features"),
        (quiz(OBS_CATEGORIES=2.5), "OBS_CATEGORIES .* whole number"),
        (quiz(OBS_CATEGORIES=-1), "OBS_CATEGORIES .* whole number"),
        (quiz(observe=lambda x, params: x * 10_000), "add the line OBS_CATEGORIES = n"),
        (Foreign(spaces.MultiDiscrete([100, 100])), "10,000 actions, and the limit is 4,096"),
        ("LunarLander-v3", "not in JAX.* Use a gymnax id"),
        (gymnasium.make("CartPole-v1"), "not in JAX.* Use a gymnax id"),
    ],
)
def test_a_bad_task_is_refused_by_name(env, message):
    with pytest.raises(InputError, match=message):
        jaxdqn.check_env(env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "why"),
    [
        ({"legal": lambda t, params: jnp.full(2, t < 1100)}, "allowed no action"),
        ({"OBS_CATEGORIES": 1, "observe": lambda t, params: t // 1100}, "declared categories"),
    ],
)
def test_a_fault_that_random_play_misses_stops_the_run(tmp_path, names, why):
    late = plain(1200, step=lambda key, t, action, params: (t + 1, 0.0, False), **names)
    runs = sweep(tmp_path, env=late, seeds=1, time_limit="truncates").runs()
    assert runs["status"][0] != "ok" and why in runs["diverged_why"][0]


@pytest.mark.parametrize("name", ["Taxi", "CliffWalking", "FrozenLake"])
def test_a_gymnasium_table_is_followed(name):
    name = next(x for x in gymnasium.registry if x.startswith(f"{name}-v"))
    table, task = gymnasium.make(name).unwrapped.P, Source.find(name, {}).load({})
    assert task.ids == (Id(0, 0, len(table)),)
    states, actions = np.indices((len(table), task.num_actions)).reshape(2, -1)
    keys = jax.random.split(jax.random.key(0), len(states))
    out = jax.jit(jax.vmap(lambda *x: task.step(*x, task.params)))(keys, states, actions)
    for s, a, *outcome in zip(states, actions, *map(np.asarray, out[1:4]), strict=True):
        assert tuple(outcome) in [x[1:] for x in table[s][a] if x[0] > 0]


@pytest.mark.slow
def test_the_audit_finds_taxis_optimum(tmp_path):
    taxi = next(x for x in gymnasium.registry if x.startswith("Taxi-v"))
    table = jaxdqn.run_audit(env=taxi, shaping="none", out=tmp_path, quiet=True).table
    assert table["optimal_return"][0] == pytest.approx(7.93, abs=0.1)


def test_the_audit_takes_only_legal_actions(tmp_path):
    def step(key, x, action, params):  # action 1 leaps to the end, and is legal from cell 2
        x = jnp.where(action == 1, 4, x + 1)
        return x, -1.0, x == 4

    env = plain(
        reset=lambda key, params: jnp.int32(0),
        step=step,
        legal=lambda x, params: jnp.stack([x < 4, x == 2]),
    )
    table = jaxdqn.run_audit(env=env, shaping="none", out=tmp_path, quiet=True).table
    assert table["optimal_return"][0] == -3


def test_bytes_are_stored_as_bytes():
    env = plain(observe=lambda x, params: jnp.zeros((84, 84, 1), jnp.uint8).at[0, x].set(255))
    config = jaxdqn.Config(env=env, history=4, buffer_size=10_000, seeds=1, time_limit="truncates")
    (group,) = Sweep(config, Screen(True)).groups
    rows = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(group.state.agent.replay))
    assert group.run_bytes + 9 * rows <= 6 * 2**30  # with a buffer of 100,000


@pytest.fixture(scope="module")
def traded(tmp_path_factory):
    out = tmp_path_factory.mktemp("market")
    return sweep(out, env="tests.data.tasks:market", action_bins=3, seeds=1, steps=6400)


def test_no_barred_action_is_taken_in_training_or_evaluation(traded):
    curves = traded.curves()
    assert max(curves["return"].max(), curves["train_return"].max()) <= 4
    assert np.abs(traded.policy(0).q_values([[0, 0, 0], [1, 0, 0]])).max() < 200
    assert traded.runs()["kept_return"][0] > 1.5  # random legal play earns 0


def test_loaded_and_exported_policies_take_masks_and_give_real_actions(traded, tmp_path):
    loaded = jaxdqn.load(traded.folder).policy(0)
    loaded.export(tmp_path / "agent.py")
    obs, mask = {"noise": np.zeros(2), "barred": 2}, np.array([True, True, False])
    for policy in (loaded, runpy.run_path(str(tmp_path / "agent.py"))["policy"]):
        assert policy(obs, legal=mask) == 0
        assert policy(np.zeros((3, 3)), legal=np.eye(3, dtype=bool)).tolist() == [-1, 0, 1]
        with pytest.raises(ValueError, match="legal=mask"):
            policy(obs)
        with pytest.raises(ValueError, match="at least one true"):
            policy(obs, legal=[False] * 3)
    assert jax.jit(loaded)(obs, mask) == 0


@pytest.mark.slow
def test_such_a_run_can_be_drawn_and_its_tables_written_again(traded):
    before = (traded.folder / "runs.csv").read_text()
    (traded.folder / "runs.csv").unlink()
    report.main([str(traded.folder), "--run", "0", "--trust"])
    assert len(list((traded.folder / "run-0").iterdir())) == 6
    assert (traded.folder / "runs.csv").read_text() == before


@pytest.mark.slow
def test_a_state_with_a_random_key_resumes_from_a_checkpoint(traded, tmp_path, capsys, monkeypatch):
    def save_and_fail(*arguments, save=Checkpoints.save):
        save(*arguments)
        raise ZeroDivisionError

    same = {"env": "tests.data.tasks:market", "action_bins": 3, "seeds": 1, "steps": 6400}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "save", save_and_fail)
        sweep(tmp_path, checkpoint_every=0, **same)
    assert list((tmp_path / "checkpoints").glob("*.npz"))
    resumed = sweep(tmp_path, quiet=False, **same)
    assert "again" not in capsys.readouterr().out
    np.testing.assert_array_equal(resumed.curves()["return"], traded.curves()["return"])


@pytest.mark.slow
def test_a_convolution_over_byte_frames_is_exported_and_drawn_as_it_trained(tmp_path):
    def observe(x, params):
        return jnp.full((21, 16, 2), 40, jnp.uint8).at[3, 3 * x, 1].set(255)

    short = {"steps": 160, "warmup": 32, "num_envs": 4, "hidden": "8", "seeds": 1}
    results = sweep(tmp_path, env=plain(observe=observe), network="conv", history=2, **short)
    results.policy(0).export(tmp_path / "agent.py")
    exported, player = runpy.run_path(str(tmp_path / "agent.py"))["policy"], Player(results, 0)
    obs = np.random.default_rng(0).integers(0, 256, (5, 2, 21, 16, 2), np.uint8)
    trained = forward_of(player.problem, results.stored(0, "kept"))(obs.reshape(5, -1))
    np.testing.assert_allclose(exported.q_values(obs), trained, rtol=1e-3, atol=1e-3)
    assert animation.playing(player).startswith(b"GIF")


@pytest.mark.slow
def test_a_very_long_limit_stalls_neither_progress_nor_a_signal(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from tests.data.tasks import plain\n"
        "env = plain(10_000_000, step=lambda key, x, action, params: (x, -1.0, False))\n"
    )
    words = ["--env", f"{tmp_path}/loop.py:env", "--seeds", 1, "--steps", 10**8, "--evals", 10_000]
    with start(
        "sweep", *words, "--checkpoint-every", 0, "--out", tmp_path / "out", cwd=ROOT
    ) as job:
        try:
            deadline = time.monotonic() + 120
            while not list(tmp_path.glob("out/checkpoints/*.npz")):
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            job.terminate()
            assert "Traceback" not in job.communicate(timeout=15)[1]
        finally:
            job.kill()
