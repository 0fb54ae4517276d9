"""Observations go into bytes only where that provably loses nothing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdqn
from jaxdqn.fast.compact import holds_bytes
from jaxdqn.loading import assembly, tasks

BLANK, PLACES = np.zeros(4, np.float32), np.array([1, 2])
BYTES = [
    lambda x, i: (x > 0).astype(jnp.float32),
    lambda x, i: jnp.zeros((4, 2)).at[i, 1].set(255).T.ravel()[1:],
    lambda x, i: jnp.where(x > 0, 3.0, jnp.arange(4).astype(jnp.uint8)),
    lambda x, i: {"a": jnp.pad(x > 0, 1).astype(jnp.int32), "b": jnp.maximum(x < 0, BLANK + 2)},
]
OTHERS = [
    lambda x, i: x,
    lambda x, i: i,
    lambda x, i: [x > 0, x],
    lambda x, i: jnp.zeros(4).at[i].set(0.5),
    lambda x, i: jnp.zeros(4).at[i].set(256),
    lambda x, i: jnp.zeros(4).at[i].set(-1),
    lambda x, i: jnp.zeros(4).at[i].set(x[0]),
    lambda x, i: x.at[i].set(1),
    lambda x, i: jnp.full(4, 200.0).at[PLACES].add(200),
    lambda x, i: jnp.ones(4).at[PLACES].apply(lambda y: y / 2),
    lambda x, i: jnp.ones(4).at[PLACES + i].get(mode="fill"),
    lambda x, i: jnp.where(x > 0, 1.0, jnp.nan),
    lambda x, i: jnp.where(x > 0, x, 0),
    lambda x, i: jnp.maximum(x, 0),
    lambda x, i: jnp.pad(jnp.ones(4), 1, constant_values=-1),
    lambda x, i: jnp.concatenate([BLANK, BLANK + 0.25]),
    lambda x, i: jax.lax.dynamic_update_slice(BLANK, x[:1], [i]),
    lambda x, i: jnp.where(x > 0, 200, 0).astype(jnp.int8).astype(jnp.float32),
]


@pytest.mark.parametrize("function", BYTES + OTHERS)
def test_the_proof_holds_for_flags_and_for_nothing_that_can_leave_bytes(function):
    assert holds_bytes(function, BLANK, np.int32(0)) == (function in BYTES)


class Params(NamedTuple):
    glow: float = 1.0


def lamp(draw):
    """A row of 200 cells, whose state is a number that grows."""

    class Lamp:
        default_params, num_actions = Params(), 2

        def reset_env(self, key, params):
            return jnp.zeros(200), jnp.float32(0)

        def step_env(self, key, state, action, params):
            return jnp.zeros(200).at[action].set(draw(state, params)), state + 0.5, 0.0, False, {}

    return tasks.Source("lamp", Lamp(), Params()).load({})


@pytest.mark.parametrize(
    "draw, proved",
    [
        (lambda state, params: state > params.glow, True),
        (lambda state, params: state, False),  # 0 at the first step
        (lambda state, params: params.glow, False),  # 1 unless it is swept
        (lambda state, params: 1 if params.glow else 0.5, False),
    ],
)
def test_a_task_is_proved_for_every_state_and_real_parameter(draw, proved):
    assert assembly.observes_bytes(lamp(draw)) == proved


@pytest.mark.slow
def test_a_picture_trains_the_same_from_a_quarter_of_the_replay(monkeypatch):
    def trained():
        settings = {"hidden": "8", "steps": 1600, "buffer_size": 800, "warmup": 64, "evals": 1}
        trainer = jaxdqn.make_trainer(env="Breakout-MinAtar", **settings, lr=1e-4)
        state = trainer.init(jax.random.key(0), trainer.hyper)
        return jaxdqn.jit(trainer.train)(state, trainer.hyper)[0].agent

    small = trained()
    monkeypatch.setattr(assembly, "observes_bytes", lambda task: False)
    plain = trained()
    assert small.replay.rows.bytes.any()
    np.testing.assert_array_equal(small.replay.rows.bytes, plain.replay.rows.numbers[:, :800])
    np.testing.assert_allclose(small.learner.params, plain.learner.params, atol=1e-4)
