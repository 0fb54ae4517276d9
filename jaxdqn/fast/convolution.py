"""Convolutions as patches times a matrix, which inside a loop on CPU is many times faster."""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdqn.fast.batching import apart
from jaxdqn.fast.tracing import rewritten

MAX_TAPS = 128  # of a kernel; each is a slice in the program, and a copy of the input in memory


def patches(x: jax.Array, taps: Any, strides: Any, dilation: Any) -> jax.Array:
    """[channels, *space, batch] -> [taps, channels, *places, batch]: `x` as each tap sees it.

    It is first cut into the phases of the strides, since a strided slice has a slow gradient.
    """
    axes = list(zip(x.shape[1:-1], taps, strides, dilation, strict=True))
    whole = jnp.pad(x, [(0, 0), *((0, -side % stride) for side, _, stride, _ in axes), (0, 0)])
    folded = whole.reshape(len(x), *(n for side, _, s, _ in axes for n in (-(-side // s), s)), -1)

    @cache
    def phase(*offsets: int) -> jax.Array:
        return apart(folded[(slice(None), *(i for n in offsets for i in (slice(None), n)))])

    def seen_by(tap: tuple[int, ...]) -> jax.Array:
        cuts, offsets = [], []
        for i, (side, size, stride, gap) in zip(tap, axes, strict=True):
            first, offset = divmod(i * gap, stride)
            cuts.append(slice(first, first + (side - 1 - (size - 1) * gap) // stride + 1))
            offsets.append(offset)
        return phase(*offsets)[(slice(None), *cuts)]

    return jnp.stack([seen_by(tap) for tap in itertools.product(*map(range, taps))])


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


def with_patches(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its convolutions rewritten before they are differentiated."""
    return rewritten(function, {"conv_general_dilated": _convolved})
