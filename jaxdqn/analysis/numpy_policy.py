"""A trained DQN policy that needs only NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def _library(x: Any) -> Any:
    """NumPy, or JAX for one of its arrays."""
    plain = isinstance(x, np.ndarray | np.generic) or not hasattr(x, "__array_namespace__")
    return np if plain else x.__array_namespace__()


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        tree = tuple(tree[name] for name in sorted(tree))
    return [x for part in tree for x in _leaves(part)] if isinstance(tree, tuple) else [tree]


def _convolved(x: Any, kernel: Any, bias: Any, facts: dict[str, Any]) -> Any:
    xp, (size, stride, rows, columns) = _library(x), facts["conv"]
    x = xp.moveaxis(x.reshape(len(x), *facts["image"]), 4, 2)
    x = xp.pad(x, [(0, 0)] * 3 + [(0, stride)] * 2)
    patches = [
        x[..., i::stride, j::stride][..., :rows, :columns] for i in range(size) for j in range(size)
    ]
    out = kernel @ xp.stack(patches, axis=1).reshape(len(x), kernel.shape[1], rows * columns)
    return (out + bias[:, None]).reshape(len(x), len(kernel) * rows * columns)


def mlp(arrays: dict[str, Any], facts: dict[str, Any]) -> Callable[[Any], Any]:
    """The built-in network: a function from raw observations [batch, features] to Q-values."""
    activation, outputs, depth = facts["activation"], facts["outputs"], facts["depth"]
    feature, first, size, declared = np.array(facts["ids"], int).reshape(-1, 4).T
    quantities = np.delete(np.arange(math.prod(facts["obs_shape"])), feature[declared > 0])

    def activate(x: Any) -> Any:
        leak = 0.2 * x if activation == "leaky_relu" else 0
        return _library(x).tanh(x) if activation == "tanh" else _library(x).maximum(x, leak)

    def forward(obs: Any) -> Any:
        xp, numbers = _library(obs), obs[:, quantities] if len(feature) else obs
        x = (numbers - arrays["obs_shift"]) * arrays["obs_scale"]
        if facts.get("adaptive"):
            x = xp.clip(x, -3, 3)
        if facts.get("close_ups"):
            z = (numbers - arrays["obs_mean"]) * arrays["obs_zoom"]
            x = xp.hstack([x, xp.sign(z) * xp.log1p(xp.abs(z))])
        if "conv" in facts:
            x = activate(_convolved(x, arrays["conv_kernel"], arrays["conv_bias"], facts))
        for i in range(depth):
            x = x @ arrays[f"kernel_{i}"].T + arrays[f"bias_{i}"]
            if i == 0 and len(feature):
                cells = (obs[:, feature].astype("int32") - first) % size + size.cumsum() - size
                x = x + xp.asarray(arrays["table"])[cells].sum(axis=1)
            if facts["activate_output"] or i + 1 < depth:
                x = activate(x)
        x = x.reshape(len(x), x.shape[1] // outputs, outputs).mean(axis=2)
        if facts["dueling"]:
            x = x[:, -1:] + x[:, :-1] - x[:, :-1].mean(axis=1, keepdims=True)
        return x * arrays["value_spread"] + arrays["value_mean"]

    return forward


class GreedyPolicy:
    """Maps the env's raw observations, one or a batch, to what its step takes as an action."""

    def __init__(self, forward: Callable[[Any], Any], facts: dict[str, Any]) -> None:
        self.forward, self.facts, self.obs_shape = forward, facts, tuple(facts["obs_shape"])

    def __call__(self, observations: Any, legal: Any = None) -> Any:
        """`legal` is a bool for each action, [..., actions]. A task that has a mask needs it."""
        values = self.q_values(observations)
        xp = _library(values) if _library(legal) is np else _library(legal)
        if legal is not None:
            legal = xp.asarray(legal, dtype=bool)
            if legal.shape[-1:] != values.shape[-1:] or (xp is np and not legal.any(-1).all()):
                raise ValueError(f"legal needs {values.shape[-1]} bools a row, at least one true.")
            values = xp.where(legal, values, -np.inf)
        elif self.facts.get("masked"):
            raise ValueError("This task has a mask; call policy(observations, legal=mask).")
        best = values.argmax(axis=-1)
        if "actions" not in self.facts:
            return best
        action, keys = xp.asarray(self.facts["actions"])[best], self.facts.get("action_keys")
        return {name: action[..., i] for i, name in enumerate(keys)} if keys else action

    def q_values(self, observations: Any) -> Any:
        """[..., actions], in the task's reward units, shaping included."""
        obs = observations
        if isinstance(obs, dict) or hasattr(obs, "_fields"):  # one, in parts that training joined
            xp = next((xp for xp in map(_library, _leaves(obs)) if xp is not np), np)
            obs = xp.concatenate([xp.ravel(xp.asarray(x, dtype="float32")) for x in _leaves(obs)])
        obs = _library(obs).asarray(obs, dtype="float32")
        lead = obs.shape[: obs.ndim - len(self.obs_shape)]
        if obs.shape != (*lead, *self.obs_shape):
            raise ValueError(f"Observations must end in shape {self.obs_shape}, not {obs.shape}.")
        q_values = self.forward(obs.reshape(math.prod(lead), math.prod(self.obs_shape)))
        return q_values.reshape(*lead, q_values.shape[1])
