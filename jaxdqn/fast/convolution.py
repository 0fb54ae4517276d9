"""Convolutions and pooling by patches, which inside a loop on CPU is many times faster."""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdqn.fast.batching import apart
from jaxdqn.fast.tracing import Rules, rewritten
from jaxdqn.settings.schedule import ceil_div

MAX_TAPS = 128  # of a kernel; each is a slice in the program, and a copy of the input in memory
LARGE = 2**15  # numbers


def _taps(x: jax.Array, taps: Any, strides: Any, dilation: Any) -> list[jax.Array]:
    """`x` as each tap of a window sees it. The window has a size, stride and gap for every axis.

    It is first cut into the phases of the strides, since a strided slice has a slow gradient.
    """
    axes = list(zip(x.shape, taps, strides, dilation, strict=True))
    whole = jnp.pad(x, [(0, -side % stride) for side, _, stride, _ in axes])
    folded = whole.reshape(
        [n for side, _, s, _ in axes for n in (ceil_div(side, s), s)[: 1 + (s > 1)]]
    )

    @cache
    def phase(*offsets: int) -> jax.Array:
        pairs = zip(offsets, strides, strict=True)
        return apart(folded[tuple(i for n, s in pairs for i in (slice(None), n)[: 1 + (s > 1)])])

    def seen_by(tap: tuple[int, ...]) -> jax.Array:
        cuts, offsets = [], []
        for i, (side, size, stride, gap) in zip(tap, axes, strict=True):
            first, offset = divmod(i * gap, stride)
            cuts.append(slice(first, first + (side - 1 - (size - 1) * gap) // stride + 1))
            offsets.append(offset)
        return phase(*offsets)[tuple(cuts)]

    return [seen_by(tap) for tap in itertools.product(*map(range, taps))]


def patches(x: jax.Array, *window: Any) -> jax.Array:
    """[channels, *space, batch] -> [taps, channels, *places, batch], for a window over space."""
    return jnp.stack(_taps(x, *((1, *numbers, 1) for numbers in window)))


def _convolved(x: jax.Array, kernel: jax.Array, **given: Any) -> jax.Array:
    """`conv_general_dilated`, with the batch as the last axis while it works."""
    (batch, channels, *space), (outputs, inputs, *window), result = given["dimension_numbers"]
    taps, groups = [kernel.shape[axis] for axis in window], given["feature_group_count"]
    usual = lax.conv_general_dilated_p.bind
    like = jax.eval_shape(lambda: usual(x, kernel, **given))
    if given["batch_group_count"] > 1 or math.prod(taps) > MAX_TAPS or not like.size:
        return usual(x, kernel, **given)
    edges = [
        (*pad, gap - 1) for pad, gap in zip(given["padding"], given["lhs_dilation"], strict=True)
    ]
    x = apart(x.transpose(channels, *space, batch))
    x = apart(lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)]))
    kernel = kernel.transpose(outputs, *window, inputs).reshape(kernel.shape[outputs], -1)
    out = []
    for own, weights in zip(jnp.split(x, groups), jnp.split(kernel, groups), strict=True):
        seen = patches(own, taps, given["window_strides"], given["rhs_dilation"])
        flat = seen.reshape(weights.shape[1], -1)
        out.append(jnp.matmul(apart(weights), flat, preferred_element_type=like.dtype))
    joined = apart(jnp.concatenate(out)).reshape(-1, *seen.shape[2:])
    return apart(jnp.moveaxis(joined, range(joined.ndim), (*result[1:], result[0])))


def _pooled(usual: Any, x: jax.Array, **given: Any) -> jax.Array:
    """`reduce_window_max` or `_sum`, over the taps in their order."""
    taps, edges = (
        given["window_dimensions"],
        zip(given["padding"], given["base_dilation"], strict=True),
    )
    floats = jnp.issubdtype(x.dtype, jnp.floating)
    if (
        math.prod(taps) > MAX_TAPS
        or not floats
        or not jax.eval_shape(partial(usual.bind, **given), x).size
    ):
        return usual.bind(x, **given)
    combine, blank = (jnp.add, 0) if usual is lax.reduce_window_sum_p else (_larger, -jnp.inf)
    x = lax.pad(x, jnp.array(blank, x.dtype), [(*pad, gap - 1) for pad, gap in edges])
    seen = _taps(x, taps, given["window_strides"], given["window_dilation"])
    return reduce(combine, seen)


def _larger(first: jax.Array, second: jax.Array) -> jax.Array:
    """In a tie the gradient goes to the first, as in `reduce_window_max`."""
    return jnp.where((second > first) | jnp.isnan(second), second, first)


RULES: Rules = {
    "conv_general_dilated": _convolved,
    "reduce_window_max": partial(_pooled, lax.reduce_window_max_p),
    "reduce_window_sum": partial(_pooled, lax.reduce_window_sum_p),
}


def is_large(equation: Any) -> bool:
    """Whether it is a rewritten convolution that a single kernel would slow down."""
    rewritten = equation.params.get("name") == _convolved.__name__
    return rewritten and any(var.aval.size > LARGE for var in equation.outvars)


def with_patches(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its convolutions and pooling rewritten before they are differentiated."""
    return rewritten(function, RULES)
