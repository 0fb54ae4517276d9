"""From raw observations to what a network reads."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.task import Id


class Scales(NamedTuple):
    """Between the task's units and the network's."""

    obs_shift: jax.Array  # [quantities]
    obs_scale: jax.Array  # [quantities]
    reward_scale: jax.Array


class Inputs(NamedTuple):
    numbers: jax.Array  # [batch, width]
    cells: jax.Array | None  # [batch, ids]: places among all the values of all ids


@dataclass(frozen=True)
class Encoding:
    obs_shape: tuple[int, ...]
    ids: tuple[Id, ...]

    @classmethod
    def of(cls, obs_shape: tuple[int, ...], ids: tuple[Id, ...], history: int) -> "Encoding":
        """`ids` are those of one frame."""
        frame = math.prod(obs_shape) // history
        every = (i._replace(feature=i.feature + k * frame) for k in range(history) for i in ids)
        return cls(obs_shape, tuple(every))

    @property
    def quantities(self) -> np.ndarray:
        """The features that are read as numbers."""
        declared = np.array([i.feature for i in self.ids if i.declared], int)
        return np.delete(np.arange(math.prod(self.obs_shape)), declared)

    @property
    def cells(self) -> int:
        return sum(i.size for i in self.ids)

    def __call__(self, obs: jax.Array, scales: Scales) -> Inputs:
        """`obs` is [batch, features]. An id beyond its known values shares a cell with one."""
        obs, cells = obs.astype(jnp.float32), None
        if self.ids:
            feature, first, size, _ = np.array(self.ids, np.int32).T
            cells = (obs[:, feature].astype(jnp.int32) - first) % size + (
                size.cumsum() - size
            ).astype(np.int32)
            obs = obs[:, self.quantities]
        return Inputs((obs - scales.obs_shift) * scales.obs_scale, cells)

    @property
    def module_shape(self) -> tuple[int, ...]:
        """Of one observation, as a user's network gets it."""
        return (len(self.quantities) + self.cells,) if self.ids else self.obs_shape

    def for_module(self, inputs: Inputs) -> jax.Array:
        """[batch, *module_shape]: the quantities, and then each id one-hot."""
        if inputs.cells is None:
            return inputs.numbers.reshape(-1, *self.obs_shape)
        return jnp.hstack([inputs.numbers, jax.nn.one_hot(inputs.cells, self.cells).sum(axis=1)])
