"""A Flax module as a Q-function whose parameters are one flat vector."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.fast.batching import apart
from jaxdqn.fast.layers import Weights, mlp
from jaxdqn.settings.config import Settings

SLICE = 128  # observations whose activations stay in a CPU's cache


class Network(NamedTuple):
    size: int  # of the flat vector
    init: Callable[[jax.Array], jax.Array]  # key -> [size]
    unflatten: Callable[[jax.Array], Any]  # [size] -> weights
    q_values: Callable[[Any, jax.Array], jax.Array]  # weights, [batch, features] -> [A, batch]

    def greedy(self, weights: Any, obs: jax.Array) -> jax.Array:
        """[batch, features] -> [batch]. For use under `jit`: a large batch makes a loop."""

        def at_once(obs: jax.Array) -> jax.Array:
            return best_action(self.q_values(weights, obs))

        def in_slices(obs: jax.Array) -> jax.Array:
            padded = jnp.pad(obs, ((0, -len(obs) % SLICE), (0, 0)))
            actions = jax.lax.map(at_once, padded.reshape(-1, SLICE, obs.shape[1]))
            return actions.ravel()[: len(obs)]

        if len(obs) <= SLICE:
            return at_once(obs)
        return jax.lax.platform_dependent(obs, cpu=in_slices, default=at_once)


def best_action(q_values: jax.Array) -> jax.Array:
    """The first best action of each column of [actions, batch]."""
    if len(q_values) > 8:
        return jnp.argmax(q_values, axis=0).astype(jnp.int32)
    # Comparisons fuse with their neighbours, where a reduction is a slow kernel of its own.
    action, best = jnp.zeros(q_values.shape[1:], jnp.int32), q_values[0]
    for i in range(1, len(q_values)):
        action = jnp.where(q_values[i] > best, i, action)
        best = jnp.maximum(q_values[i], best)
    return action


def flatten(weights: Any) -> jax.Array:
    # With nothing fused into it, joining is a plain copy.
    return jnp.concatenate(apart([leaf.ravel() for leaf in apart(jax.tree.leaves(weights))]))


def make_network(
    settings: Settings, obs_shape: tuple[int, ...], num_actions: int, module: Any = None
) -> Network:
    """The built-in network, or the user's `module`: [batch, *obs_shape] -> [batch, outputs].

    With dueling heads, the last output is the state's value and the others are advantages.
    """
    s = settings

    @jax.jit  # traced once
    def init_weights(key: jax.Array) -> Any:
        if module is not None:
            return module.init(key, jnp.zeros((1, *obs_shape), jnp.float32))
        widths = (math.prod(obs_shape), *map(int, s.hidden.split("x")), num_actions + s.dueling)
        return Weights(widths, s.init).init_with_output(key)[0]

    leaves, structure = jax.tree.flatten(jax.eval_shape(lambda: init_weights(jax.random.key(0))))
    ends = list(itertools.accumulate(leaf.size for leaf in leaves))

    def unflatten(params: jax.Array) -> Any:
        pieces = apart(jnp.split(params, ends[:-1]))
        pieces = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
        return jax.tree.unflatten(structure, pieces)

    def q_values(weights: Any, obs: jax.Array) -> jax.Array:
        if module is None:
            out = mlp(weights, obs.T, s.activation, s.activate_output)
        else:
            out = module.apply(weights, obs.reshape(len(obs), *obs_shape)).T.astype(jnp.float32)
        return out[-1] + out[:-1] - out[:-1].mean(axis=0) if s.dueling else out

    def init(key: jax.Array) -> jax.Array:
        return flatten(init_weights(key)).astype(jnp.float32)

    return Network(ends[-1], init, unflatten, q_values)
