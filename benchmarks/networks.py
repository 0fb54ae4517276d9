"""Convolutional networks as a user writes them, for jaxdqn and for rejax alike."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn


class MinAtar(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x))
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(128)(x.reshape(len(x), -1))))


class ByHand(nn.Module):
    """The same, as patches times a matrix."""

    outputs: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        rows, columns = x.shape[1] - 2, x.shape[2] - 2
        cuts = [x[:, i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
        x = nn.relu(
            nn.Dense(16)(jnp.concatenate(cuts, axis=-1).reshape(len(x) * rows * columns, -1))
        )
        x = x.reshape(-1, rows * columns * 16)
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(128)(x)))


class Deeper(nn.Module):
    """With padding, a stride and three layers."""

    outputs: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        for width, size, stride in ((16, 3, 1), (32, 4, 2), (32, 3, 1)):
            x = nn.relu(nn.Conv(width, (size, size), stride)(x))
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))


class Pooled(nn.Module):
    """With pooling and a normalisation. Nothing was tuned on this."""

    outputs: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        x = nn.max_pool(nn.relu(nn.Conv(12, (4, 4))(x)), (3, 3), (2, 2))
        x = nn.relu(nn.LayerNorm()(nn.Conv(24, (2, 2), padding="VALID")(x)))
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(48)(x.reshape(len(x), -1))))


class Small(nn.Module):
    """One layer with a stride."""

    outputs: int

    @nn.compact
    def __call__(self, x: Any) -> Any:
        x = nn.relu(nn.Conv(16, (3, 3), 2)(x))
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(64)(x.reshape(len(x), -1))))
