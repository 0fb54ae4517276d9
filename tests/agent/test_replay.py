"""Fast replay against slow, obvious oracles."""

from collections import deque
from functools import cache
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxdqn.agent import experience
from jaxdqn.agent.replay import prioritized as per
from jaxdqn.agent.replay.best import Best
from jaxdqn.agent.replay.gated import gated
from jaxdqn.agent.replay.rows import RowFormat, Rows
from jaxdqn.agent.replay.uniform import Arrival, uniform
from jaxdqn.agent.types import Episode
from jaxdqn.fast import noise
from tests.helpers import tree_order

HYPER = SimpleNamespace(priority_alpha=0.5, priority_beta=0.4)
seeds = st.integers(0, 2**32 - 1)
FORMAT = RowFormat(features=0)  # three numbers


def arrival(numbers, last=None, episode=None):
    return Arrival(Rows(np.repeat(np.float32(numbers)[..., None], 3, -1), None), last, episode)


def bits(count, seed=1):
    return noise.spread(jnp.uint32(seed), count)


def fill(scheme, envs, steps):
    """Rows numbered from 1, so that an empty slot shows as 0."""
    add = jax.jit(lambda replay, new, n: scheme.add(replay, new, n, HYPER))
    replay = scheme.init(HYPER)
    for n in range(0, steps * envs, envs):
        replay = add(replay, arrival(np.arange(n + 1, n + envs + 1)), n)
    return replay


@pytest.mark.parametrize("capacity, envs", [(12, 4), (10, 3), (7, 7), (9, 8), (5, 1)])
def test_the_ring_holds_what_a_deque_holds(capacity, envs):
    for steps in (1, 4, 11):
        rows = fill(uniform(capacity, FORMAT), envs, steps).rows.numbers[:, 0]
        oracle = deque(range(1, steps * envs + 1), maxlen=capacity)
        assert [x for x in np.roll(rows, -steps * envs) if x] == list(oracle)


@pytest.mark.parametrize("make", [uniform, per.prioritized])
def test_every_filled_slot_is_sampled_and_no_empty_one(make):
    scheme = make(1000, FORMAT)
    replay = fill(scheme, 7, 3)
    drawn = bits(2048).at[0].set(0).at[-1].set(np.uint32(2**32 - 1))
    slots, _ = jax.jit(lambda: scheme.sample(replay, 21, drawn, 0.0, HYPER))()
    assert set(np.asarray(slots)) == set(range(21))


def test_hashed_indices_are_uniform_and_independent_between_lanes():
    drawn = np.array(
        noise.below(noise.spread(noise.words(jax.random.key(0), jnp.arange(2000), 1), 128), 20)
    )
    pairs = (drawn[..., ::2] * 20 + drawn[..., 1::2]).ravel()
    assert stats.chisquare(np.bincount(pairs, minlength=400)).pvalue > 0.001


assign, find = jax.jit(per.assign), jax.jit(per.find)


@given(seeds, st.sampled_from([9, 300, 20_000]))
def test_the_sum_tree_finds_what_a_cumulative_sum_finds(seed, capacity):
    random, tree, oracle = np.random.default_rng(seed), per.empty_tree(capacity), np.zeros(capacity)
    for _ in range(6):
        slots = random.integers(capacity, size=8).astype(np.int32)
        oracle[slots] = random.integers(1, 50, capacity)[slots]  # whole, so that sums are exact
        tree = assign(tree, slots, oracle[slots].astype(np.float32))
    mass = random.integers(oracle.sum(), size=64) + 0.5
    slots, priorities = find(tree, (mass / oracle.sum()).astype(np.float32))
    order = tree_order(capacity)
    np.testing.assert_array_equal(slots, order[np.searchsorted(np.cumsum(oracle[order]), mass)])
    np.testing.assert_array_equal(priorities, oracle[slots])


def test_an_empty_slot_is_never_drawn():
    tree = assign(per.empty_tree(300), np.arange(3), np.float32([0.1, 0.2, 0.3]))
    slots, priorities = find(tree, np.float32([0, 1, 1.001]))
    assert (slots < 3).all() and (priorities > 0).all()


def test_wide_rows_are_taken_as_narrow_ones_are():
    for format in (RowFormat(200, cached=2), RowFormat(200, True), RowFormat(200, True, 3, 1)):
        random, slots = np.random.default_rng(0), np.array([4, 0, 4], np.int32)
        rows = jax.tree.map(
            lambda x, r=random: r.integers(3, size=x.shape).astype(x.dtype), format.zeros(5)
        )
        plain = format.unpack(jax.tree.map(lambda x, at=slots: x[at], rows))
        jax.tree.map(np.testing.assert_array_equal, format.take(rows, slots), plain)


def test_prioritized_frequencies_weights_and_new_priorities_follow_the_paper():
    scheme, errors = per.prioritized(50, FORMAT), np.array([1.0, -4.0, 9.0, 16.0], np.float32)
    replay = scheme.feedback(fill(scheme, 4, 1), jnp.arange(4), errors, True, HYPER)
    replay = scheme.add(replay, arrival([1]), 4, HYPER)
    slots, weights = jax.jit(lambda: scheme.sample(replay, 5, bits(14_000), 0.5, HYPER))()
    chance = np.array([1, 2, 3, 4, 4]) / 14
    np.testing.assert_allclose(np.bincount(slots) / len(slots), chance, atol=1e-3)
    oracle = (5 * chance) ** -0.7
    np.testing.assert_allclose(weights, (oracle / oracle.max())[slots], rtol=1e-3)


def test_prioritized_replay_touches_no_array_as_large_as_the_capacity():
    scheme = per.prioritized(2**20, FORMAT)

    def use(replay):
        slots, weights = scheme.sample(replay, 5, bits(32), 0.5, HYPER)
        return scheme.feedback(replay, slots, weights, True, HYPER)

    for equation in jax.make_jaxpr(use)(jax.eval_shape(lambda: scheme.init(HYPER))).eqns:
        if any(np.prod(x.aval.shape) > per.SUMMED for x in (*equation.invars, *equation.outvars)):
            assert equation.primitive.name in ("gather", "scatter")


@cache
def best(capacity):
    static = SimpleNamespace(buffer_size=capacity, num_envs=3, batch_size=2)
    scheme = gated(static, FORMAT, 6, Best(places=8))

    def run(arrivals, ranking, lottery):
        hyper = SimpleNamespace(ranking=ranking, lottery=lottery)
        offered = 3 * (jnp.arange(len(arrivals.last)) - 2)

        def add(replay, x):
            return scheme.add(replay, *x, hyper), None

        return jax.lax.scan(add, scheme.init(hyper), (arrivals, offered))[0]

    return jax.jit(run)


@given(seeds, st.sampled_from([4, 50]), st.integers(1, 8), st.sampled_from([0.0, 0.3, 1.0]))
def test_best_replay_admits_what_a_plain_loop_admits(seed, capacity, ranking, lottery):
    random = np.random.default_rng(seed)
    rows = np.arange(1, 121, dtype=np.float32).reshape(40, 3)
    last = (random.random((40, 3)) < 0.3) | (np.arange(40) % 6 == 1)[:, None]
    scores = random.integers(-3, 3, (40, 3)).astype(np.float32)  # with many ties
    draws = random.random((40, 3)).astype(np.float32)

    steps = np.ones((40, 3), np.int32)
    kept, ranked, episodes = deque(maxlen=capacity), [], [[], [], []]
    for t, env in np.ndindex(40, 3):
        if t < 2:  # the n-step window is still filling
            continue
        episodes[env].append(rows[t, env])
        steps[t, env] = len(episodes[env])
        if last[t, env]:
            ranks = len(ranked) < ranking or scores[t, env] > min(ranked)
            ranked = sorted([*ranked, scores[t, env]])[-ranking:]
            if ranks or draws[t, env] < lottery:
                kept.extend(episodes[env])
            episodes[env] = []

    episode = Episode(scores, -scores, steps, last, np.zeros_like(draws), draws)
    replay = best(capacity)(arrival(rows, last, episode), ranking, lottery)
    assert replay.extra.size == len(kept)
    assert [x for x in np.roll(replay.rows.numbers[:, 0], -replay.extra.cursor) if x] == list(kept)
    assert np.asarray(replay.rows.numbers[: len(kept)]).all()


@pytest.mark.parametrize("as_bytes, masked, cached", [(False, 0, 0), (False, 3, 2), (True, 3, 1)])
def test_rows_unpack_to_what_was_packed(as_bytes, masked, cached):
    format, random = RowFormat(4, as_bytes, masked, cached), np.random.default_rng(0)
    obs, next_obs = random.integers(256, size=(2, 5, 4)).astype(np.uint8 if as_bytes else "f")
    legal, next_legal = random.random((2, 5, 3)) < 0.5 if masked else (None, None)
    reward, discount = random.random((2, 5), np.float32)
    values, action = random.random((5, cached), np.float32) if cached else None, np.arange(5)
    steps = experience.Experience(
        obs, legal, action, reward, discount, next_obs, next_legal, 0, 0, 0
    )
    rows = format.pack(steps, values)
    assert jax.tree.map(jax.typeof, rows) == jax.tree.map(jax.typeof, format.zeros(5))
    np.testing.assert_equal(
        tuple(jax.device_get(format.unpack(rows))),
        (obs, next_obs, legal, next_legal, action, reward, discount, values),
    )


n_step = jax.jit(experience.n_step_episodes, static_argnums=1)


@given(seeds, st.sampled_from([1, 2, 5]))
def test_n_step_returns_equal_a_plain_loop(seed, n):
    random = np.random.default_rng(seed)
    obs, next_obs = random.normal(size=(2, 30, 2, 1)).astype(np.float32)
    reward = random.normal(size=(30, 2)).astype(np.float32)
    last = (random.random((30, 2)) < 0.3) | (np.arange(30) == 29)[:, None]
    terminal = last & (random.random((30, 2)) < 0.5)  # the other ends are time limits
    discount, action = np.where(terminal, 0, 0.9).astype(np.float32), np.zeros((30, 2), np.int32)
    steps = experience.Experience(
        obs, None, action, reward, discount, next_obs, None, last, last, None
    )
    got = jax.device_get(n_step(steps, n))
    for t, env in np.ndindex(30, 2):
        total = 0.0
        for k in range(n):
            total += 0.9**k * reward[t + k, env]
            if last[t + k, env]:
                break
        assert got.reward[t, env] == pytest.approx(total, abs=1e-5)
        assert got.discount[t, env] == pytest.approx(0 if terminal[t + k, env] else 0.9 ** (k + 1))
        assert (got.obs[t, env], got.next_obs[t, env]) == (obs[t, env], next_obs[t + k, env])
