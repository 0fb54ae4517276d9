"""Convolutions as patches times a matrix, against `lax.conv`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax

import jaxdqn
from jaxdqn.fast import kernel, tracing
from jaxdqn.fast.convolution import RULES, with_patches

LAYERS = [
    (nn.Conv(5, (3, 3), padding="VALID"), (7, 6, 2)),
    (nn.Conv(4, (4, 3), (2, 3)), (9, 8, 3)),
    (nn.Conv(3, (2, 2), 3, padding=[(2, 0), (-1, 3)]), (7, 8, 1)),
    (nn.Conv(6, (3, 2), (2, 1), kernel_dilation=(3, 2), feature_group_count=2), (11, 7, 4)),
    (nn.Conv(2, (3,), 2, padding="CAUSAL"), (10, 3)),
    (nn.Conv(2, (2, 2, 2), padding="CIRCULAR"), (3, 4, 5, 2)),
    (nn.ConvTranspose(3, (3, 3), (2, 2)), (4, 5, 2)),
    (nn.Sequential([nn.Conv(4, (3, 3)), nn.relu, nn.Conv(5, (4, 4), 2), nn.Dense(2)]), (8, 8, 3)),
]


def operations(function, *args):
    return {e.primitive.name for e in tracing.equations(jax.make_jaxpr(function)(*args).jaxpr)}


def assert_same_gradients(function, *args):
    def gradients(f):
        return jax.value_and_grad(lambda *x: jnp.sin(f(*x)).sum(), (0, 1))

    ours = gradients(with_patches(function))
    assert not RULES.keys() & operations(ours, *args)
    expected, found = jax.jit(gradients(function))(*args), kernel.Jitted(ours)(*args)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), found, expected)


@pytest.mark.parametrize("layer, shape", LAYERS)
def test_values_and_gradients_of_a_flax_layer(layer, shape):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, *shape)).astype(np.float32)
    like = jax.eval_shape(layer.init, jax.random.key(0), x)
    weights = jax.tree.map(lambda w: random.normal(0, 0.2, w.shape).astype(np.float32), like)
    assert_same_gradients(layer.apply, weights, x)


@pytest.mark.parametrize(
    "pool",
    [
        partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2)),
        partial(nn.max_pool, window_shape=(3, 2), strides=(2, 1), padding="SAME"),
        partial(nn.avg_pool, window_shape=(2, 3), strides=(3, 2), padding=((1, 0), (0, 2))),
        lambda x: lax.reduce_window(
            x, 0.0, lax.add, (2, 1, 2, 2), (1, 1, 2, 1), "SAME", (1, 2, 1, 1), (1, 1, 3, 1)
        ),
    ],
)
def test_pooling_with_ties_and_nan(pool):
    def function(x, bias):
        return pool(x + bias)

    x = np.random.default_rng(0).integers(-3, 0, (3, 7, 6, 2)).astype(np.float32)
    assert_same_gradients(function, x, np.float32([0.5, 0]))
    x[0, 1, 1, 0] = np.nan
    np.testing.assert_allclose(jax.jit(with_patches(pool))(x), pool(x), rtol=1e-6)


def test_a_large_convolution_stays_out_of_the_kernel():
    def obstacle(batch):
        function = with_patches(lambda x, weights: lax.conv(x, weights, (1, 1), "SAME"))
        arrays = np.ones((batch, 2, 8, 8), np.float32), np.ones((8, 2, 3, 3), np.float32)
        return kernel.for_cpu(function, *arrays).obstacle

    assert "convolution" in obstacle(128) and "convolution" not in obstacle(2)


def test_channels_first_and_products_outside_a_kernel():
    def function(x, weights):
        y = lax.conv(x, weights[0], (1, 2), "SAME").reshape(len(x), -1)
        return y @ weights[1]

    random = np.random.default_rng(0)
    x, *weights = (
        random.normal(0, 0.1, shape).astype(np.float32)
        for shape in ((110, 2, 6, 8), (5, 2, 3, 3), (120, 100))
    )
    assert kernel.for_cpu(function, x, weights).obstacle
    assert_same_gradients(function, x, weights)


def test_a_users_module_trains_without_lax_conv():
    def network(outputs):
        flat = nn.Sequential([nn.Conv(4, (3, 3), 2), lambda x: x.reshape(len(x), -1)])
        return nn.Sequential([flat, nn.Dense(outputs)])

    trainer = jaxdqn.make_trainer(observation="pixels", network=network)
    state = jax.eval_shape(trainer.init, jax.random.key(0), trainer.hyper)
    assert "conv_general_dilated" not in operations(trainer.train, state, trainer.hyper)
