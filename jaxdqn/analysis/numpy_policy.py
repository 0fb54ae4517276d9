"""A trained DQN policy that needs only NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def mlp(
    layers: Sequence[Any], activation: str, activate_output: bool, dueling: bool, outputs: int
) -> Callable:
    """A function from [batch, features] to [batch, actions]. A layer is (kernel, bias).

    An action's value is the mean of its `outputs`.
    """

    def forward(x: Any) -> Any:
        xp = np if isinstance(x, np.ndarray) else x.__array_namespace__()
        for i, (kernel, bias) in enumerate(layers, 1):
            x = x @ kernel + bias
            if activation == "tanh" and (activate_output or i < len(layers)):
                x = xp.tanh(x)
            elif activate_output or i < len(layers):
                x = xp.maximum(x, 0.2 * x if activation == "leaky_relu" else 0)
        x = x.reshape(len(x), x.shape[1] // outputs, outputs).mean(axis=2)
        if dueling:
            return x[:, -1:] + x[:, :-1] - x[:, :-1].mean(axis=1, keepdims=True)
        return x

    return forward


class GreedyPolicy:
    """Maps the env's raw observations, one or a batch, to actions."""

    def __init__(
        self, forward: Callable, obs_shape: Sequence[int], shift: Any, scale: Any, reward_scale: Any
    ) -> None:
        self.forward, self.obs_shape = forward, tuple(obs_shape)
        self.shift, self.scale, self.reward_scale = shift, scale, reward_scale

    def __call__(self, observations: Any) -> Any:
        return self.q_values(observations).argmax(axis=-1)

    def q_values(self, observations: Any) -> Any:
        """[..., actions], in the task's reward units, shaping included."""
        obs = observations
        if isinstance(obs, dict):  # one observation in parts, which training saw joined
            obs = np.concatenate([np.ravel(obs[name]) for name in sorted(obs)])
        if isinstance(obs, np.ndarray | np.generic) or not hasattr(obs, "__array_namespace__"):
            obs = np.asarray(obs, np.float32)
        lead = obs.shape[: obs.ndim - len(self.obs_shape)]
        if obs.shape != (*lead, *self.obs_shape):
            raise ValueError(f"Observations must end in shape {self.obs_shape}, not {obs.shape}.")
        x = (obs.reshape(math.prod(lead), len(self.shift)) - self.shift) * self.scale
        q_values = self.forward(x) / self.reward_scale
        return q_values.reshape(*lead, q_values.shape[1])
