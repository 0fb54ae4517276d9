"""Nothing in a user's network is silently ignored."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx

import jaxdqn
from jaxdqn import InputError
from jaxdqn.loading.modules import checked
from tests.data.tasks import quiz
from tests.helpers import sweep


class Flagged(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(self.outputs)(nn.Dropout(0.2, deterministic=not train)(nn.Dense(32)(x)))


class NeedsFlag(Flagged):
    def __call__(self, x, training):
        return super().__call__(x, training)


class WithField(Flagged):
    deterministic: bool = True

    def __call__(self, x):
        return super().__call__(x, not self.deterministic)


class AlwaysOff(Flagged):
    def __call__(self, x):
        return super().__call__(x, False)


class Normed(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.outputs)(nn.BatchNorm(use_running_average=not train)(x))


class Modern(nnx.Module):
    def __init__(self, outputs, rngs):
        self.first, self.last = nnx.Linear(12, 32, rngs=rngs), nnx.Linear(32, outputs, rngs=rngs)
        self.drop = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.last(self.drop(self.first(x)))


def modern_normed(outputs, rngs):
    return nnx.Sequential(nnx.BatchNorm(12, rngs=rngs), nnx.Linear(12, outputs, rngs=rngs))


@pytest.mark.parametrize("network", [Flagged, NeedsFlag, WithField, Modern])
def test_dropout_is_on_while_learning_and_off_while_acting(network):
    module, x = checked("net", network, (12,), 2), jnp.ones((4, 12))

    @jax.jit
    def outputs(a, b):
        weights = module.init(a)
        return [module.apply(weights, x, key) for key in (None, a, b)]

    acting, one, other = outputs(jax.random.key(0), jax.random.key(1))
    np.testing.assert_allclose(acting[0], acting[1], rtol=1e-5)
    assert not np.allclose(one, other) and not np.allclose(one[0], one[1])


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (AlwaysOff, "Dropout that stays off"),
        (Normed, "batch_stats.*LayerNorm"),
        (modern_normed, "besides its weights.*LayerNorm"),
        (lambda outputs: Modern(outputs, nnx.Rngs(0)), "every seed the same weights"),
    ],
)
def test_what_training_would_ignore_is_refused(network, message):
    with pytest.raises(InputError, match=message):
        checked("net", network, (12,), 2)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["Flagged", "Modern"])
def test_a_module_learns_from_ids_and_loads(tmp_path, network):
    env = quiz(OBS_CATEGORIES=12)
    results = sweep(tmp_path, env=env, network=globals()[network], seeds=1, steps=16_000, gamma=0.5)
    assert results.policy(0, "final")(np.arange(12)).tolist() == [0, 1] * 6
    with pytest.raises(InputError):
        jaxdqn.load(tmp_path).policy(0)
