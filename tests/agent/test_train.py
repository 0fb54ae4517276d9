"""The trainer on tasks whose right answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdqn
from envs import mountain_car, pendulum
from jaxdqn.agent import episodes, exploration, sums
from jaxdqn.fast.batching import when
from jaxdqn.fast.layout import Layout
from jaxdqn.settings.measures import CAUSES
from tests.data import probes
from tests.helpers import PROBES, TINY, trained, weights_of

RAW = {"scale_obs": False, "reward_scale": 1, "hidden": "8", "eval_episodes": 2, "evals": 1}
RAW |= {"dueling": False, "explore": "plain"}
KEY = jax.random.key(0)


def in_replay(trainer, state):
    return jax.device_get(trainer.format.unpack(state.agent.replay.rows))


def history(trainer, hyper=None):
    """The learner and the record at each evaluation."""
    hyper = hyper or trainer.hyper

    def whole(hyper):
        def one(state, _):
            state, _ = trainer.train(state, hyper)
            return state, (state.agent.learner, state.record)

        return jax.lax.scan(one, trainer.init(KEY, hyper), length=trainer.chunks)[1]

    return jax.device_get(jax.jit(whole)(hyper))


@pytest.mark.parametrize(
    "settings",
    [
        {"n_step": 1, "double": False, "buffer_size": 100},  # target values cached in replay
        {"n_step": 3, "dueling": True, "replay": "prioritized", "polyak": 0.1},
        {"n_step": 2, "replay": "best", "lottery": 1, "replay_evals": True, "target_period": 1},
    ],
)
def test_a_time_limit_is_not_the_end_of_the_world(settings):
    if "polyak" not in settings:
        settings = {"target_period": 20} | settings
    trainer = jaxdqn.make_trainer(
        env=f"{PROBES}:Constant", gamma=0.9, num_envs=2, steps=8000, warmup=50, batch_size=16,
        lr=0.02, **RAW | {"evals": 8} | settings,
    )  # fmt: skip
    assert trained(trainer).record.curve[-1, 2] == pytest.approx(10, abs=0.05)


@pytest.mark.parametrize("replay", ["uniform", "best"])
def test_replay_holds_true_final_observations_and_n_step_returns(replay):
    extra = {"lottery": 1, "replay_evals": True} if replay == "best" else {}
    trainer = jaxdqn.make_trainer(
        env=f"{PROBES}:Counter", gamma=0.5, n_step=3, num_envs=7, steps=700, warmup=10,
        buffer_size=200, batch_size=8, replay=replay, cut_returns=False, time_limit="truncates",
        **RAW | {"evals": 5} | extra,
    )  # fmt: skip
    rows = in_replay(trainer, trained(trainer))
    columns = rows.obs, rows.next_obs, rows.reward, rows.discount
    for (count, length), after, reward, discount in zip(*columns, strict=True):
        end = min(count + 3, length, 6)
        assert end > count and after.tolist() == [end, length]
        assert reward == sum(0.5**k * (count + k + 1) for k in range(int(end - count)))
        assert discount == (0 if end == length else 0.5 ** (end - count))
    assert {(6, 6), (6, 7)} <= set(map(tuple, rows.next_obs))  # both kinds of ending were seen


@pytest.mark.parametrize(
    "updates_per_step, steps", [pytest.param(1, 1009, marks=pytest.mark.slow), (3, 343)]
)
def test_the_target_syncs_by_updates_whatever_the_env_count(updates_per_step, steps):
    trainer = jaxdqn.make_trainer(
        num_envs=7, target_period=100, steps=7 * steps, warmup=70,
        updates_per_step=updates_per_step, **RAW | {"evals": steps},
    )  # fmt: skip
    learner, _ = history(trainer)
    targets, params, updates = learner.target_params, learner.params, learner.updates
    syncs = 1 + np.flatnonzero((targets[1:] != targets[:-1]).any(axis=1))
    assert updates[-1] == 1000 + 2 * (updates_per_step == 3)
    assert (updates[syncs] // updates_per_step).tolist() == [
        -(-n // updates_per_step) for n in range(100, 1001, 100)
    ]
    exact = syncs[updates[syncs] % 100 == 0]
    np.testing.assert_array_equal(targets[exact], params[exact])


@pytest.mark.parametrize(
    "settings",
    [
        {"double": True},
        {"double": False, "rule": "quantile"},
        {"double": False, "rule": "munchausen"},
    ],
)
@pytest.mark.slow
def test_caching_target_values_and_the_block_length_change_nothing_learnt(settings):
    fast = jaxdqn.make_trainer(
        num_envs=3, steps=900, warmup=30, target_period=40, buffer_size=300, **settings, **RAW
    )
    assert fast.layout.cached, "these settings no longer exercise the cache"
    plain = jaxdqn.Trainer(fast.problem, fast.hyper, Layout())
    np.testing.assert_allclose(*(trained(x).agent.learner.params for x in (fast, plain)), atol=1e-4)


def test_the_learning_rate_falls_linearly_and_the_polyak_target_follows():
    def drift(learning_rate):
        """Every weight rises by the learning rate."""
        return optax.stateless(lambda g, _: jax.tree.map(lambda x: 0 * x + learning_rate, g))

    trainer = jaxdqn.make_trainer(
        optimizer=drift, lr=0.1, lr_end=0.25, polyak=0.3, num_envs=2, steps=60, warmup=22,
        **RAW | {"evals": 30},
    )  # fmt: skip
    learner, _ = history(trainer)
    params, targets = learner.params, learner.target_params
    assert learner.updates.tolist() == [0] * 10 + list(range(1, 21))
    rates = [0] * 9 + list(np.linspace(0.1, 0.025, 21)[:-1])
    np.testing.assert_allclose(np.diff(params, axis=0) - np.c_[rates], 0, atol=1e-6)
    np.testing.assert_array_equal(targets[0], params[0])
    np.testing.assert_allclose(targets[1:], 0.7 * targets[:-1] + 0.3 * params[1:], atol=1e-6)


def test_the_kept_network_is_the_latest_best_one():
    trainer = jaxdqn.make_trainer(
        env="CartPole-v1", lr=0.05, lr_end=1, num_envs=2, steps=600, warmup=20, batch_size=8,
        **RAW | {"evals": 30},
    )  # fmt: skip
    learner, noted = history(trainer)
    scores = noted.curve[-1, :, 0]
    best = [i - np.argmax(scores[i::-1]) for i in range(30)]
    assert 1 < len(set(best)) < 30  # it has both risen and fallen
    np.testing.assert_array_equal(noted.kept.params, learner.params[best])
    np.testing.assert_array_equal(noted.kept_return, scores[best])


def as_on_a_gpu(monkeypatch):
    """`when` runs its body whether or not it is needed, as it does on anything but a CPU."""
    real = jax.lax.platform_dependent

    def choose(*args, default, **platforms):
        return real(*args, default=default, **platforms) if args else default()

    monkeypatch.setattr(jax.lax, "platform_dependent", choose)
    assert when(False, lambda needed, calls: calls + 1, 0) == 1


def idle_then_learning(optimizer, **settings):
    """A function from a key to the run's learner after 0, 49 and 100 rounds."""
    param = {"weight_decay": 20} if optimizer == "adamw" else None
    trainer = jaxdqn.make_trainer(
        env=f"{PROBES}:Constant", optimizer=optimizer, param=param, num_envs=3, steps=300,
        n_step=1, batch_size=8, buffer_size=300, **settings, **RAW | {"evals": 100},
    )  # fmt: skip

    def learners(key):
        def advance(state, until):
            state = trainer.advance(state, trainer.hyper, until)
            return state, state.agent.learner

        return jax.lax.scan(advance, trainer.init(key, trainer.hyper), jnp.array([0, 49, 100]))[1]

    return learners


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "optimizer, settings",
    [
        ("adamw", {"warmup": 150, "polyak": 0.1}),
        slow("adamw", {"warmup": 150, "target_period": 10}),
        slow("adam", {"warmup": 150, "replay": "prioritized"}),
        slow("rmsprop", {"warmup": 150, "target_period": 3}),
        # The first episodes end at step 50, and only then does anything enter replay.
        slow("adamw", {"warmup": 3, "replay": "best", "env_param": {"max_steps": 50}}),
    ],
)
def test_no_optimiser_acts_before_there_is_a_batch_to_learn_from(monkeypatch, optimizer, settings):
    on_cpu = jax.jit(idle_then_learning(optimizer, **settings))(KEY)
    as_on_a_gpu(monkeypatch)
    keys = jnp.stack([jax.random.key(1), KEY])
    batch = jax.jit(jax.vmap(idle_then_learning(optimizer, **settings)))(keys)
    on_gpu = jax.tree.map(lambda x: x[1], jax.device_get(batch))
    for learner in jax.device_get(on_cpu), on_gpu:
        assert learner.updates.tolist() == [0, 0, 51]
        for path, (first, idle, _) in jax.tree.leaves_with_path(learner):
            np.testing.assert_array_equal(idle, first, err_msg=str(path))
        assert not np.allclose(learner.params[2], learner.params[0])
    np.testing.assert_allclose(on_gpu.params, on_cpu.params, atol=1e-4)


def test_steps_are_at_most_one_vector_step_over_and_truly_reported():
    trainer = jaxdqn.make_trainer(
        env=f"{PROBES}:Constant", steps=1000, num_envs=7, steps_per_update=10, warmup=100,
        n_step=1, **RAW | {"evals": 4},
    )  # fmt: skip
    state, steps, train = jax.jit(trainer.init)(KEY, trainer.hyper), [], jax.jit(trainer.train)
    for _ in range(trainer.chunks):
        state, metrics = train(state, trainer.hyper)
        steps.append(int(metrics["step"]))
    assert steps == trainer.schedule.eval_steps == [280, 560, 840, 1001]
    assert np.count_nonzero(in_replay(trainer, state).discount) == 1001
    assert state.agent.learner.updates == 14
    # Every evaluation ties, so the last network is kept.
    np.testing.assert_array_equal(state.record.kept.params, state.agent.learner.params)


def test_epsilon_decays_and_a_fraction_of_zero_gives_the_final_one_at_once():
    trainer = jaxdqn.make_trainer(eps_start=1, eps_end=0.2, eps_fraction=0.5)
    hyper, progress = trainer.hyper, jnp.array([0, 0.25, 0.5, 1])
    for given, expected in [(hyper, [1, 0.6, 0.2, 0.2]), (hyper._replace(eps_fraction=0), 0.2)]:
        found = exploration.epsilon(trainer.static, progress, given)
        np.testing.assert_allclose(found.ravel(), expected, rtol=1e-6)


def test_random_actions_are_held():
    trainer = jaxdqn.make_trainer(
        eps_end=1, num_envs=1, steps=4000, n_step=1, buffer_size=4000, **RAW
    )
    for hold in (1, 9):
        state = trained(trainer, hyper=trainer.hyper._replace(hold=np.float32(hold)))
        changes = np.diff(in_replay(trainer, state).action) != 0
        assert changes.mean() == pytest.approx(2 / 3 / ((1 + hold) / 2), rel=0.12)


def play(trainer, output_bias, velocity_weight=0.0):
    """An episode of a hand-made network with one hidden unit, that pushes with the velocity."""
    layers = {
        "layer_00": {"kernel": jnp.array([[0.0, velocity_weight]]), "bias": jnp.zeros(1)},
        "layer_01": {"kernel": jnp.array([[0.0], [0.0], [1.0]]), "bias": jnp.float32(output_bias)},
    }
    weights = weights_of(trainer, jnp.zeros(trainer.problem.network.size))._replace(layers=layers)
    return jax.device_get(
        jax.jit(lambda: episodes.record(trainer.problem, weights, KEY, 1, trainer.hyper))()
    )


def test_mountain_car_with_no_push_lasts_exactly_200_steps():
    end, played, steps = play(jaxdqn.make_trainer(hidden="1", dueling=False), [0, 1, 0])
    assert played.running.sum() == 200 and end.earned.total == -200
    assert np.flatnonzero(steps.last).tolist() == [199] and steps.discount.all()


@pytest.mark.parametrize("signal", mountain_car.SIGNALS)
def test_shaping_terms_along_an_episode_that_terminates(signal):
    f, params = mountain_car.SIGNALS[signal], mountain_car.Params()
    for shaping in ("potential", "bonus"):
        trainer = jaxdqn.make_trainer(
            hidden="1",
            dueling=False,
            gamma=0.99,
            shaping=shaping,
            signal=signal,
            coef=7,
            reward_scale=1,
        )
        end, played, steps = play(trainer, [0, -1, -1e-3], 100.0)
        states = trainer.problem.task.own_state(played.now.state)
        length, values = played.running.sum(), np.array(f(states, params))[:, 0]
        terms = steps.reward[:length, 0] + 1
        assert length < 200 and end.earned.total == -length
        if shaping == "bonus":
            np.testing.assert_allclose(terms, 7 * values[1 : length + 1], atol=1e-5)
        else:
            assert terms @ 0.99 ** np.arange(length) == pytest.approx(-7 * values[0], abs=1e-3)


def test_a_frame_history_is_newest_first_with_zeros_at_the_start():
    trainer = jaxdqn.make_trainer(
        env="pendulum",
        observation="angle",
        history=4,
        num_envs=2,
        steps=620,
        warmup=10,
        n_step=1,
        **RAW,
    )
    rows = jax.tree.map(lambda x: x[:620:2], in_replay(trainer, trained(trainer)))
    step = jax.jit(pendulum.step)
    for t, (obs, next_obs, action) in enumerate(
        zip(rows.obs, rows.next_obs, rows.action, strict=True)
    ):
        if t % 300 == 0:
            state, frames = pendulum.State(0.0, 0.0), [0.0] * 4
        np.testing.assert_allclose(obs, frames, atol=1e-3)
        state = step(KEY, state, action, pendulum.Params())[0]
        frames = [float(state.theta), *frames[:3]]
        np.testing.assert_allclose(next_obs, frames, atol=1e-3)


@pytest.mark.slow
def test_defaults_learn_a_task_whatever_its_scales():
    trainer = jaxdqn.make_trainer(env=f"{PROBES}:Door", steps=16_000, evals=2)
    state = trained(trainer)
    assert state.record.curve[-1, 0] == 1e6
    assert [
        trainer.act(state, {"cue": 5000.0 + cue, "blank": np.zeros((2, 2))}) for cue in (0, 1)
    ] == [0, 1]


@pytest.mark.parametrize("replay", ["uniform", "prioritized", "best"])
def test_under_vmap_no_loop_selects_between_whole_replay_buffers(replay):
    trainer = jaxdqn.make_trainer(replay=replay, **TINY | {"buffer_size": 1616})

    def run(key):
        return trainer.init(key, trainer.hyper)

    states = jax.eval_shape(jax.vmap(run), jax.random.split(KEY, 3))
    text = jax.jit(jax.vmap(lambda s: trainer.train(s, trainer.hyper))).lower(states).as_text()
    large = [line for line in text.splitlines() if "3x1616x" in line]
    assert large and not [line for line in large if "stablehlo.select" in line]


def test_the_trainer_keeps_32_bits_when_the_caller_enables_64():
    with jax.enable_x64(True):
        trainer = jaxdqn.make_trainer(replay="best", replay_evals=True, shaping="bonus", **TINY)
        state = jax.eval_shape(
            lambda: trainer.train(trainer.init(KEY, trainer.hyper), trainer.hyper)[0]
        )
    assert {leaf.dtype.itemsize for leaf in jax.tree.leaves(state)} == {1, 4}


@pytest.mark.parametrize("reward, steps", [(0.1, 1_000_000), (0.7, 3000)])
def test_the_return_of_a_long_episode_gathers_no_rounding(reward, steps):
    class Long(probes.Constant):
        def step(key, state, action, params):
            return state, reward, False

    trainer = jaxdqn.make_trainer(env=Long, env_param={"max_steps": steps}, **RAW)
    weights = weights_of(trainer, jnp.zeros(trainer.problem.network.size))
    end = jax.jit(lambda: episodes.play(trainer.problem, weights, KEY, 7, trainer.hyper, steps))()
    assert sums.mean(end.earned.total) == np.float32(float(np.float32(reward)) * steps)


def test_a_run_records_when_and_why_it_diverged():
    trainer = jaxdqn.make_trainer(shaping="bonus", **TINY)

    def record(**changes):
        noted = trained(trainer, hyper=trainer.hyper._replace(**changes)).record
        return int(noted.diverged_at), CAUSES[noted.diverged_why]

    # The first evaluation falls within the warm-up.
    assert record(lr=np.float32(1e25)) == (1, "the TD loss overflowed")
    assert record(coef=np.float32(np.inf))[1] == "a reward was NaN or infinite"
