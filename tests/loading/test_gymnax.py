"""Our view of each gymnax task that the docs list, beside gymnax's own."""

import re

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdqn
from jaxdqn import InputError
from jaxdqn.agent.task import action_of, flatten_obs, for_training, settled
from jaxdqn.loading.builder import prepare
from jaxdqn.loading.tasks import Source
from tests.helpers import ROOT

ROWS = (ROOT / "docs" / "other-libraries.md").read_text("utf-8").splitlines()
LISTED = [
    name for row in ROWS if row.startswith("| Train") for name in re.findall(r"`(\w+-\w+)`", row)
]
STEPS = 1100  # past most of their time limits


def test_the_docs_account_for_every_id():
    assert set(gymnax.registered_envs) - set(LISTED) == {
        "SimpleBandit-bsuite",
        "MNISTBandit-bsuite",
    }
    with pytest.raises(InputError, match="downloads MNIST"):
        jaxdqn.check_env("MNISTBandit-bsuite")


@pytest.mark.slow
@pytest.mark.parametrize("name", LISTED)
def test_rewards_observations_and_ends_are_gymnaxs(name):
    source = Source.find(name, {})
    task = for_training(source.load({}, bins=source.bins(None)), 1)
    env, params = gymnax.make(name)

    def both(carry, key):
        """From gymnax's state, whose `step` restarts episodes with half of the key."""
        state, time = carry
        number = jax.random.randint(jax.random.fold_in(key, 7), (), 0, task.num_actions)
        _, after, reward, terminated, truncated, info = env.step(
            key, state, action_of(task.actions, number), params
        )
        ours = task.step(jax.random.split(key)[0], (state, past), number, task.params)
        ended = terminated | truncated
        we_ended = ours.terminated | ours.truncated | (time + 1 >= task.max_steps)
        seen = jnp.abs(flatten_obs(info["final_observation"]) - ours.obs).max()
        after = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), after, state)
        found = seen, jnp.squeeze(reward), ours.reward, ended, we_ended
        return (after, jnp.where(ended, 0, time + 1)), found

    key = jax.random.key(0)
    past = jnp.zeros(0, jnp.uint8 if task.obs_are_bytes else jnp.float32)

    @jax.jit
    def play():
        obs, state = env.reset(key, params)
        first = jnp.abs(flatten_obs(obs) - task.reset(key, task.params).obs).max()
        return first, jax.lax.scan(both, (settled(state), 0), jax.random.split(key, STEPS))[1]

    first, (seen, reward, our_reward, ended, we_ended) = play()
    assert first < 1e-5 and seen.max() < 1e-4
    np.testing.assert_allclose(our_reward, reward, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(we_ended, ended)
    assert ended.any() or task.max_steps > STEPS


@pytest.mark.slow
def test_discounting_chain_ends_at_its_limit_and_frozen_lake_shows_an_id():
    study, builder = prepare(jaxdqn.Config(env=["DiscountingChain-bsuite", "FrozenLake-misc"]))
    chain, lake = study.combinations
    assert (chain.time_limit, lake.time_limit) == ("terminates", "truncates")
    assert [i.size for i in builder.task(lake).ids] == [16]
