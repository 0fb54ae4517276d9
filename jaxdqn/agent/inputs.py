"""From raw observations to what a network reads."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.task import Id, Task
from jaxdqn.fast.picks import clip

MAX_CLOSE_UPS = 32
INPUT_LIMIT = 3.0  # on an adaptively scaled feature, which may have left its range since


class Scales(NamedTuple):
    """Between the task's units and the network's."""

    obs_shift: jax.Array  # [quantities]
    obs_scale: jax.Array
    obs_mean: jax.Array  # [close-ups]
    obs_zoom: jax.Array
    value_mean: jax.Array  # a value is the network's output × spread + mean
    value_spread: jax.Array
    largest_reward: jax.Array  # known at the last adaptation


class Inputs(NamedTuple):
    numbers: jax.Array  # [batch, width]
    cells: jax.Array | None  # [batch, ids]: places among all the values of all ids


@dataclass(frozen=True)
class Encoding:
    """Quantities go in scaled by their range. A few go in again, as a close-up of their mean."""

    obs_shape: tuple[int, ...]
    ids: tuple[Id, ...]
    quantities: np.ndarray  # the features that are read as numbers
    fixed: tuple[np.ndarray, np.ndarray]  # their shift and scale, or those to start with
    adaptive: int  # how many have scales that adapt: all or none
    close_ups: int  # all or none
    image: tuple[int, ...] | None  # frames, height, width, channels

    @classmethod
    def of(cls, task: Task, history: int, scaled: bool, adapts: bool, zooms: bool) -> "Encoding":
        """A declared range is used as it is."""
        shape, frame = task.obs_shape, math.prod(task.obs_shape) // history
        ids = tuple(
            i._replace(feature=i.feature + k * frame)
            for k in range(history)
            for i in task.ids or ()
        )
        read = np.delete(
            np.arange(frame * history), np.array([i.feature for i in ids if i.declared], int)
        )
        fixed = np.zeros(len(read)), np.ones(len(read))
        if scaled and task.obs_range is not None:
            low, high = np.tile(np.reshape(task.obs_range, (2, -1)), history)[:, read]
            fixed = (low + high) / 2, 2 / (high - low)
        adaptive = len(read) if scaled and adapts and task.obs_range is None else 0
        one = shape[1:] if history > 1 else shape
        image = (history, *one, 1)[:4] if len(one) in (2, 3) and not ids else None
        close_ups = adaptive if zooms and adaptive <= MAX_CLOSE_UPS else 0
        return cls(shape, ids, read, fixed, adaptive, close_ups, image)

    @property
    def cells(self) -> int:
        return sum(i.size for i in self.ids)

    @property
    def width(self) -> int:
        return len(self.quantities) + self.close_ups

    def numbers(self, obs: jax.Array) -> jax.Array:
        """[batch, features] -> [batch, quantities]."""
        obs = obs.astype(jnp.float32)
        return obs if len(self.quantities) == obs.shape[1] else obs[:, self.quantities]

    def pooled(self, low: jax.Array, high: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The features' ranges. All the pixels of a picture's channel share one."""
        if self.image is None or len(self.obs_shape) - (self.image[0] > 1) < 3:
            return low, high
        low, high = low.reshape(-1, self.image[3]), high.reshape(-1, self.image[3])
        return jnp.tile(low.min(axis=0), len(low)), jnp.tile(high.max(axis=0), len(high))

    def __call__(self, obs: jax.Array, scales: Scales) -> Inputs:
        """`obs` is [batch, features]. An id beyond its known values shares a cell with one."""
        x, cells = self.numbers(obs), None
        numbers = (x - scales.obs_shift) * scales.obs_scale
        if self.adaptive:
            numbers = clip(numbers, INPUT_LIMIT)
        if self.close_ups:
            z = (x - scales.obs_mean) * scales.obs_zoom
            numbers = jnp.hstack([numbers, jnp.sign(z) * jnp.log(1 + jnp.abs(z))])
        if self.ids:
            feature, first, size, _ = np.array(self.ids, np.int32).T
            cells = (obs[:, feature].astype(jnp.int32) - first) % size
            cells += (size.cumsum() - size).astype(np.int32)
        return Inputs(numbers, cells)

    @property
    def module_shape(self) -> tuple[int, ...]:
        """Of one observation, as a user's network gets it."""
        return (len(self.quantities) + self.cells,) if self.ids else self.obs_shape

    def for_module(self, inputs: Inputs) -> jax.Array:
        """[batch, *module_shape]: the quantities, and then each id one-hot."""
        if inputs.cells is None:
            return inputs.numbers.reshape(-1, *self.obs_shape)
        return jnp.hstack([inputs.numbers, jax.nn.one_hot(inputs.cells, self.cells).sum(axis=1)])
