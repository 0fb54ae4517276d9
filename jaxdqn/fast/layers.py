"""The built-in network, on activations laid out as features × batch."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp

from jaxdqn.fast.batching import apart
from jaxdqn.fast.convolution import patches
from jaxdqn.fast.layout import KERNEL_FEATURES, KERNEL_WIDTH, WIDE
from jaxdqn.settings.shapes import Conv

THIN = 4  # up to this many rows, a matrix product costs more to launch than to compute


def written_out(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b` term by term, so that it fuses with what follows."""
    return reduce(jnp.add, [a[:, k, None] * b[k] for k in range(len(b))])


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    return a @ b if len(b) > THIN else written_out(*apart((a, b)))


@jax.custom_vjp
def affine(kernel: jax.Array, bias: jax.Array, x: jax.Array, x_t: jax.Array) -> jax.Array:
    """[out, in], [out], [in, batch] -> [out, batch], with the usual gradients in faster forms.

    `x_t` is `x.T`, however it is cheapest to come by. Only the gradient on CPU reads it.
    """
    return _product(kernel, x) + bias[:, None]


def _outer(
    g: jax.Array, x: jax.Array, x_t: jax.Array, times_vector: Callable[..., jax.Array]
) -> jax.Array:
    """`g @ x.T`, row by row of a thin operand."""
    if len(x) <= THIN:
        return jnp.stack([times_vector(g, row) for row in x], axis=1)
    if len(g) <= THIN:
        return jnp.stack([times_vector(x, row) for row in g])
    return g @ x_t


def _cpu_gradients(kernel: jax.Array, x: jax.Array, x_t: jax.Array, g: jax.Array) -> tuple:
    """Matrix-vector products are faster here than thin matrix products and than sums."""
    # Transpose the smaller operand, and apart: folded into the product, it forces a slow kernel.
    if len(g) <= THIN:
        d_x = kernel.T @ g
    elif kernel.size <= g.size + x.size:
        d_x = apart(apart(kernel).T) @ g
    else:
        d_x = apart(apart(g.T) @ kernel).T
    return _outer(g, x, x_t, jnp.matmul), g @ jnp.ones(g.shape[1], g.dtype), d_x, None


def _gradients(kernel: jax.Array, x: jax.Array, x_t: jax.Array, g: jax.Array) -> tuple:
    """On a GPU, sums over the batch share one kernel with whatever computes `g`."""
    d_kernel = _outer(g, x, x.T, lambda matrix, row: (matrix * row).sum(axis=1))
    return d_kernel, g.sum(axis=1), _product(kernel.T, g), None


def _backward(saved: tuple, g: jax.Array) -> tuple:
    return jax.lax.platform_dependent(*saved, g, cpu=_cpu_gradients, default=_gradients)


affine.defvjp(
    lambda kernel, bias, x, x_t: (affine(kernel, bias, x, x_t), (kernel, x, x_t)), _backward
)


@jax.custom_vjp
def wide_affine(kernel: jax.Array, bias: jax.Array, x: jax.Array, x_t: jax.Array) -> jax.Array:
    """`affine` for many features that come as `x_t`. It pays only within one CPU kernel."""
    return apart(x_t @ kernel.T).T + bias[:, None]


wide_affine.defvjp(
    lambda kernel, bias, x, x_t: (wide_affine(kernel, bias, x, x_t), (kernel, x, x_t)), _backward
)


@jax.custom_jvp
def relu(x: jax.Array) -> jax.Array:
    """As `jax.nn.relu`, whose maximum and masked gradient compile to slower loops on CPU."""
    return jnp.where(x < 0, 0, x)


relu.defjvps(lambda tangent, y, x: tangent * jnp.where(y > 0, 1, y))

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": relu,
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=0.2),
    "tanh": jnp.tanh,
}


def convolve(layer: Any, x: jax.Array, conv: Conv, activation: str) -> jax.Array:
    """[frames, height, width, channels, batch] -> [features, batch], as patches times a matrix.

    The far edges are padded.
    """
    size, stride, rows, columns = conv
    spans = [(count - 1) * stride + 1 for count in (rows, columns)]
    padding = [(0, span + size - 1 - side) for span, side in zip(spans, x.shape[1:3], strict=True)]
    x = jnp.moveaxis(x, 3, 1).reshape(-1, *x.shape[1:3], x.shape[-1])
    seen = patches(apart(jnp.pad(x, [(0, 0), *padding, (0, 0)])), [size] * 2, [stride] * 2, [1, 1])
    out = layer["kernel"] @ seen.reshape(layer["kernel"].shape[1], -1) + layer["bias"][:, None]
    return ACTIVATIONS[activation](out).reshape(-1, x.shape[-1])


def mlp(
    layers: Any, x: jax.Array, cells: jax.Array | None, activation: str, activate_output: bool
) -> jax.Array:
    """[features, batch] -> [outputs, batch]. `cells`, [batch, ids], select rows of a table."""
    activate, x_t = ACTIVATIONS[activation], x.T
    for i, name in enumerate(names := sorted(layers.keys() - {"conv"})):
        bias, kernel, table = map(layers[name].get, ("bias", "kernel", "table"))
        before = x
        wide = WIDE < len(x) <= KERNEL_FEATURES and len(bias) <= min(KERNEL_WIDTH, len(x_t))
        layer = wide_affine if wide and i == 0 and "conv" not in layers else affine
        x = layer(kernel, bias, x, jax.lax.stop_gradient(x_t)) if len(x) else bias[:, None]
        if table is not None:
            x += apart(table.at[cells].get(mode="promise_in_bounds").sum(axis=1)).T
        if activate_output or i + 1 < len(names):
            x = activate(x)
        x_t = x.T
        if len(before) <= THIN and activation != "tanh" and table is None:
            x_t = activate(written_out(*apart((before.T, kernel.T))) + bias)  # cheaper than x.T
    return x
