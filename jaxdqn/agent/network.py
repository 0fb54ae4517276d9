"""The Q-network: the built-in one or a Flax module, with its parameters as one flat vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxdqn.agent.inputs import Encoding, Inputs, Scales
from jaxdqn.fast import flat, picks, slices
from jaxdqn.fast.convolution import with_patches
from jaxdqn.fast.layers import convolve, mlp
from jaxdqn.settings.config import Static
from jaxdqn.settings.shapes import CHANNELS, Conv

TABLE_SPREAD = 0.1
VARIANCES: dict[str, tuple[float, Any]] = {
    "lecun": (1.0, "fan_in"),
    "xavier": (1.0, "fan_avg"),
    "he": (2.0, "fan_in"),
}


class Module(NamedTuple):
    """The user's network."""

    init: Callable[[jax.Array], Any]  # key -> weights
    # weights, [batch, ...], a key for dropout while it learns -> [batch, rows]
    apply: Callable[[Any, jax.Array, jax.Array | None], jax.Array]


class Weights(NamedTuple):
    """A network ready to be applied."""

    layers: Any  # by name
    scales: Scales


@dataclass(frozen=True)
class Network:
    """Values have the actions first and the batch last."""

    shape: tuple[
        int, ...
    ]  # of one observation's outputs: [actions], or [actions, a rule's outputs]
    size: int  # of the flat vector
    init: Callable[[jax.Array], jax.Array]  # key -> [size]
    unflatten: Callable[[jax.Array], Any]  # [size] -> layers
    apply: Callable[
        [Any, Inputs, jax.Array | None], jax.Array
    ]  # layers, inputs, key -> [rows, batch]
    encoding: Encoding
    dueling: bool
    last_layer: tuple[int, int] | None  # its biases and all its numbers, if it is linear and known

    def weights(self, params: jax.Array, scales: Scales) -> Weights:
        return Weights(self.unflatten(params), scales)

    def outputs(self, weights: Weights, obs: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """Raw observations [batch, features] -> [*shape, batch], in the task's units.

        A key is given while it learns. With dueling heads, the last place holds the state's value.
        """
        out = self.apply(weights.layers, self.encoding(obs, weights.scales), key)
        out = out.reshape(-1, *self.shape[1:], len(obs))
        out = out[-1] + out[:-1] - out[:-1].mean(axis=0) if self.dueling else out
        return out * weights.scales.value_spread + weights.scales.value_mean

    def rescaled(self, params: jax.Array, old: Scales, new: Scales) -> jax.Array:
        """The parameters that give the same values under the `new` scales of values.

        Only the built-in network's last layer is known. Any other has to learn the change.
        """
        if not self.last_layer:
            return params
        biases, size = self.last_layer
        last = params[-size:] * (old.value_spread / new.value_spread)
        shift = (old.value_mean - new.value_mean) / new.value_spread
        return jnp.concatenate([params[:-size], last[:biases] + shift, last[biases:]])

    def at_best(self, outputs: jax.Array, legal: jax.Array | None) -> jax.Array:
        return picks.pick(outputs, greedy(outputs, legal))

    def greedy(self, weights: Weights, obs: jax.Array, legal: jax.Array | None) -> jax.Array:
        """[batch, features], [batch, actions] -> [batch]."""
        return slices.map_rows(lambda x: greedy(self.outputs(weights, x[0]), x[1]), (obs, legal))


def q_values(outputs: jax.Array) -> jax.Array:
    """[actions, batch]: the mean of each action's outputs."""
    return outputs.mean(axis=1) if outputs.ndim == 3 else outputs


def greedy(outputs: jax.Array, legal: jax.Array | None) -> jax.Array:
    """The first best legal action, [batch]. Every greedy choice is made here."""
    values = q_values(outputs)
    return picks.argmax(values if legal is None else jnp.where(legal.T, values, -jnp.inf))


class Dense(nn.Module):
    """Draws the built-in network.

    Flat, a layer is its bias [out], then its kernel [out, in]. Where there are ids, the first layer
    goes on with a table [cells, out], of which each id selects a row.
    A convolution comes before all.
    """

    widths: tuple[int, ...]  # the input's first
    cells: int
    patch: int
    initialiser: str

    @nn.compact
    def __call__(self) -> dict[str, dict[str, jax.Array]]:
        normal = nn.initializers.variance_scaling(
            *VARIANCES[self.initialiser], "normal", in_axis=-1, out_axis=-2
        )
        layers = {
            f"layer_{i:02}": {
                "bias": self.param(f"{i:02}_bias", nn.initializers.zeros, (width,), jnp.float32),
                "kernel": self.param(
                    f"{i:02}_kernel",
                    normal if before else nn.initializers.zeros,
                    (width, before),
                    jnp.float32,
                ),
            }
            for i, (before, width) in enumerate(pairwise(self.widths))
        }
        if self.patch:
            layers["conv"] = {
                "bias": self.param("conv_bias", nn.initializers.zeros, (CHANNELS,), jnp.float32),
                "kernel": self.param("conv_kernel", normal, (CHANNELS, self.patch), jnp.float32),
            }
        if self.cells:
            rows, shape = nn.initializers.normal(TABLE_SPREAD), (self.cells, self.widths[1])
            layers["layer_00"]["table"] = self.param("table", rows, shape, jnp.float32)
        return layers


def make_network(
    s: Static, encoding: Encoding, shape: tuple[int, ...], module: Module | None = None
) -> Network:
    """The built-in network, or the user's `module`."""
    conv = Conv.of(*encoding.image[1:3]) if s.network == "conv" and encoding.image else None

    own: Any = module and jax.jit(with_patches(module.apply))

    @jax.jit  # traced once
    def draw(key: jax.Array) -> Any:
        if module is not None:
            return module.init(key)
        inputs, patch = encoding.width, 0
        if conv and encoding.image:
            inputs = CHANNELS * conv.rows * conv.columns
            patch = conv.size**2 * encoding.image[0] * encoding.image[3]
        widths = (inputs, *map(int, s.hidden.split("x")), rows(s, shape))
        return Dense(widths, encoding.cells, patch, s.init).init_with_output(key)[0]

    def apply(layers: Any, inputs: Inputs, key: jax.Array | None) -> jax.Array:
        if module is None:
            x = inputs.numbers.T
            if conv and encoding.image:
                x = convolve(layers["conv"], x.reshape(*encoding.image, -1), conv, s.activation)
            return mlp(layers, x, inputs.cells, s.activation, s.activate_output)
        return own(layers, encoding.for_module(inputs), key).T.astype(jnp.float32)

    def init(key: jax.Array) -> jax.Array:
        return flat.flatten(draw(key)).astype(jnp.float32)

    shapes = jax.eval_shape(lambda: draw(jax.random.key(0)))
    size = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    last = None
    if module is None and not s.activate_output:
        last = rows(s, shape), rows(s, shape) * (1 + int(s.hidden.split("x")[-1]))
    return Network(shape, size, init, flat.unflattener(shapes), apply, encoding, s.dueling, last)


def rows(s: Static, shape: tuple[int, ...]) -> int:
    """How many numbers the last layer gives."""
    return (shape[0] + s.dueling) * math.prod(shape[1:])
