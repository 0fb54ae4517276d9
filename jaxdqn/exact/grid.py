"""A continuous task as a graph over a regular grid.

A step from a grid point lands between points, and is treated as a lottery among the corners of
its cell with the weights of multilinear interpolation. Shaping is evaluated at those same corners.
Taken at the exact next state, beside an interpolated value, it would leave an error that grows with
its coefficient.
"""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.task import Task
from jaxdqn.exact import strata
from jaxdqn.exact.dynamics import Dynamics, in_chunks
from jaxdqn.exact.graph import Graph

DRAWS = strata.SIZES[1]  # of a random step, from each point


class Grid(NamedTuple):
    """Data to a compiled program, which therefore serves every resolution."""

    low: np.ndarray  # [axes]
    gap: np.ndarray
    wraps: np.ndarray  # the ends of a periodic range are one point
    points: np.ndarray  # a side

    @classmethod
    def of(cls, task: Task, points: int) -> "Grid":
        low, high = np.array(task.state_ranges, float).T
        wraps = np.array([name in task.periodic for name in task.state_ranges._fields])
        gap = (high - low) / (points - ~wraps)
        return cls(low.astype(np.float32), gap.astype(np.float32), wraps, np.int32(points))  # type: ignore[arg-type]

    def states(self) -> np.ndarray:
        """All points, [size, axes], as words."""
        places = np.indices([int(self.points)] * len(self.low)).reshape(len(self.low), -1).T
        return np.ascontiguousarray(self.low + self.gap * places, np.float32).view(np.uint32)

    def corners(self, words: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Of the cell around one state: the corners' numbers, weights and whole turns by axis."""
        place = (words.view(jnp.float32) - self.low) / self.gap
        place = jnp.where(self.wraps, place, jnp.clip(place, 0, self.points - 1))
        below = jnp.floor(jnp.where(self.wraps, place, jnp.minimum(place, self.points - 2)))
        sides = np.array(list(itertools.product((0, 1), repeat=len(place))), np.int32)
        turns, index = jnp.divmod(below.astype(jnp.int32) + sides, self.points)
        number = sum(index[:, -1 - i] * self.points**i for i in range(len(place)))
        weights = jnp.where(sides, place - below, 1 - (place - below))
        return number, math.prod(weights.T), turns  # type: ignore[return-value]

    def outside(self, words: jax.Array) -> jax.Array:
        """By axis, whether a state is beyond the ranges."""
        place = (words.view(jnp.float32) - self.low) / self.gap / (self.points - 1)
        return ~self.wraps & ~(jnp.abs(place - 0.5) <= 0.5001)


def transitions(dynamics: Dynamics, points: int) -> int:
    """How many a grid has at most."""
    per_point = dynamics.task.num_actions * (DRAWS if dynamics.random else 1) * 2**dynamics.words
    return points**dynamics.words * per_point


class Mesher:
    """Makes the graph of any grid over one task."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics, self.draws = dynamics, DRAWS if dynamics.random else 1

        def one(grid: Grid, words: jax.Array, action: jax.Array, data: jax.Array) -> Any:
            after, reward, ended = strata.call(dynamics.step, data, DRAWS, words, action)
            return after, reward, ended, *grid.corners(after)

        def row(grid: Grid, words: jax.Array, action: jax.Array, path: jax.Array) -> Any:
            places = jnp.arange(self.draws, dtype=jnp.uint32)
            data = jnp.stack([places, jnp.full_like(places, path)], axis=1)
            return jax.vmap(partial(one, grid, words, action))(data)

        self._rows = jax.jit(jax.vmap(row, (None, 0, 0, 0)))
        self._corners = jax.jit(jax.vmap(lambda grid, x: grid.corners(x)[:2], (None, 0)))

    def corners(self, grid: Grid, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and weights of the corners around each of `states`."""
        return in_chunks(partial(self._corners, grid), states)

    def graph(self, grid: Grid) -> Graph:
        """Each point draws its own noise, which its actions share and its neighbours average."""
        states, actions = grid.states(), self.dynamics.task.num_actions
        size = len(states)
        paths = np.random.default_rng(size).integers(2**32, size=size, dtype=np.uint32)
        after, reward, ended, targets, weights, turns = in_chunks(
            partial(self._rows, grid),
            np.tile(states, (actions, 1)),
            np.repeat(np.arange(actions, dtype=np.int32), size),
            np.tile(paths, actions),
        )
        allowed = self.dynamics.legal(states).T
        barred = ~allowed.ravel()
        reward[barred], ended[barred], weights[barred] = 0, False, 0
        # A step that terminates leads to a state of its own, the exact one.
        targets[ended, 0], weights[ended], turns[ended] = size + np.arange(ended.sum()), 0, 0
        weights[ended, 0] = 1
        states = np.concatenate([states, after[ended]])
        rewards = np.zeros((1, actions, len(states)))
        rewards[0, :, :size] = reward.mean(axis=1, dtype=float).reshape(actions, size)

        rows = (np.arange(actions)[:, None] * len(states) + np.arange(size)).astype(np.int32)
        used = weights > 0
        rows = np.repeat(rows.ravel(), used.sum(axis=(1, 2)))
        laps = turns[used] * (grid.gap * grid.points) if grid.wraps.any() else None
        laps = None if laps is None else laps.astype(np.float32)
        terminal = np.arange(len(states)) >= size
        return Graph(
            self.dynamics,
            states,
            terminal,
            rows,
            targets[used],
            weights[used][None],
            rewards,
            np.pad(allowed, ((0, 0), (0, len(states) - size))),
            laps,
        )
