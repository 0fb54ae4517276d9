"""Value iteration on a grid, for a shaped task.

A step from a grid point lands between points, and is treated as a lottery among the corners of
its cell with the weights of multilinear interpolation. Shaping is evaluated at those same
corners. Taken at the exact next state, beside an interpolated value, even a true potential would
leave an error that grows with its coefficient.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.device.shaping import Transition
from jaxdqn.device.task import Task

TOLERANCE = 1e-5  # on the change of a value in one sweep, relative to the largest task reward
CHECK_EVERY = 16  # sweeps


@dataclass(frozen=True)
class Grid:
    """`points` a side over a task's declared ranges. The ends of a periodic range are one point."""

    task: Task
    points: int

    @property
    def size(self) -> int:
        return self.points ** len(self.task.state_ranges)

    def _axes(self) -> list[tuple[float, float, bool]]:
        """Each axis's first point, its spacing and whether it wraps."""
        ranges = self.task.state_ranges._asdict()
        wraps = {name: name in self.task.periodic for name in ranges}
        return [
            (low, (high - low) / (self.points - (not wraps[name])), wraps[name])
            for name, (low, high) in ranges.items()
        ]

    def state(self, index: Any) -> Any:
        """The state at a point, given one whole number for each axis."""
        values = (low + gap * i for (low, gap, _), i in zip(self._axes(), index, strict=True))
        return type(self.task.state_ranges)(*(jnp.asarray(x, jnp.float32) for x in values))

    def states(self) -> Any:
        """All points, [size]."""
        shape = (self.points,) * len(self.task.state_ranges)
        return self.state(jnp.unravel_index(jnp.arange(self.size), shape))

    def corners(self, state: Any) -> list[tuple[Any, Any, Any]]:
        """The flat index, weight and state of each corner of the cell around `state`."""
        sides = []
        for x, (low, gap, wraps) in zip(state, self._axes(), strict=True):
            place = (x - low) / gap if wraps else jnp.clip((x - low) / gap, 0, self.points - 1)
            below = jnp.floor(place) if wraps else jnp.minimum(jnp.floor(place), self.points - 2)
            i = below.astype(jnp.int32)
            sides.append([(i, 1 - (place - below)), (i + 1, place - below)])
        found = []
        for corner in itertools.product(*sides):
            flat = jnp.int32(0)
            for i, _ in corner:
                flat = flat * self.points + i % self.points
            weight = math.prod(weight for _, weight in corner)
            found.append((flat, weight, self.state([i for i, _ in corner])))
        return found

    def interpolate(self, values: jax.Array, states: Any) -> jax.Array:
        """`values`, one for each point, at any `states`."""
        return reduce(jnp.add, [weight * values[flat] for flat, weight, _ in self.corners(states)])


class Move(NamedTuple):
    """One action from one state, or from many."""

    own_reward: jax.Array
    reward: jax.Array  # shaped
    corners: tuple[jax.Array, ...]  # flat indices
    discounts: tuple[jax.Array, ...]  # γ times each corner's weight; 0 after termination

    def value(self, values: jax.Array) -> jax.Array:
        total = self.reward
        for corner, discount in zip(self.corners, self.discounts, strict=True):
            at = values.at[corner].get(mode="promise_in_bounds", wrap_negative_indices=False)
            total += discount * at
        return total


@dataclass(frozen=True)
class Solver:
    grid: Grid
    term: Callable[[Transition], jax.Array]  # what shaping adds to the reward
    gamma: float

    def moves(self, state: Any) -> list[Move]:
        actions = np.arange(self.grid.task.num_actions, dtype=np.int32)
        stacked = jax.vmap(partial(self._move, state))(actions)
        return [jax.tree.map(itemgetter(action), stacked) for action in actions]

    def _move(self, state: Any, action: Any) -> Move:
        task, gamma = self.grid.task, jnp.float32(self.gamma)
        out = task.step(jax.random.key(0), state, action, task.params)
        reward, terminated = jnp.reshape(out.reward, ()), jnp.reshape(out.terminated, ())
        flats, weights, corners = zip(*self.grid.corners(out.state), strict=True)

        def term(next_state: Any) -> jax.Array:
            return self.term(Transition(state, action, next_state, terminated, gamma))

        spread = sum(weight * term(corner) for weight, corner in zip(weights, corners, strict=True))
        shaped = reward + jnp.where(terminated, term(out.state), spread)
        discounts = tuple(jnp.where(terminated, 0, gamma * weight) for weight in weights)
        return Move(reward, shaped, flats, discounts)

    def solve(self, guess: jax.Array) -> jax.Array:
        """The optimal values, [size], up to a constant if the task never terminates.

        It stops when the values no longer change, or once discounting has shrunk any error of
        the guess a millionfold.
        """
        moves = jax.vmap(self.moves)(self.grid.states())
        limit = math.ceil(math.log(1e-6) / math.log(self.gamma)) if self.gamma > 0 else 1
        tolerance = TOLERANCE * jnp.stack([jnp.abs(move.own_reward).max() for move in moves]).max()
        ends = jnp.stack([(sum(move.discounts) == 0) for move in moves]).any()

        def sweep(_: Any, values: jax.Array) -> jax.Array:
            return reduce(jnp.maximum, [move.value(values) for move in moves])

        def some_sweeps(carry: tuple) -> tuple:
            values, sweeps, _ = carry
            after = jax.lax.fori_loop(0, CHECK_EVERY, sweep, values)
            change = (after - values) / CHECK_EVERY
            moved = jnp.where(ends, jnp.abs(change).max(), jnp.ptp(change))
            rounding = 2 * np.finfo(np.float32).eps * jnp.abs(after).max()
            return after, sweeps + CHECK_EVERY, moved > tolerance + rounding

        return jax.lax.while_loop(
            lambda carry: carry[2] & (carry[1] < limit), some_sweeps, (guess, 0, jnp.bool_(True))
        )[0]

    def greedy(self, values: jax.Array, state: Any) -> jax.Array:
        q_values = jnp.stack([move.value(values) for move in self.moves(state)])
        return jnp.argmax(q_values).astype(jnp.int32)

    def play(self, values: jax.Array, start: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        """One episode of a solution in the true dynamics.

        Returns its unshaped return, whether it terminated, and by axis whether it left the grid.
        """
        task = self.grid.task
        low, high = np.array(task.state_ranges, np.float32).T
        bounded = np.array([name not in task.periodic for name in task.state_ranges._fields])

        def step(carry: tuple, _: None) -> tuple[tuple, None]:
            state, total, ended, strayed = carry
            outside = jnp.abs(jnp.stack(state) - (low + high) / 2) > 0.5001 * (high - low)
            out = task.step(jax.random.key(0), state, self.greedy(values, state), task.params)
            total += jnp.where(ended, 0, jnp.reshape(out.reward, ()))
            strayed |= outside & bounded & ~ended
            return (out.state, total, ended | jnp.reshape(out.terminated, ()), strayed), None

        first = (start, jnp.float32(0), jnp.bool_(False), jnp.zeros(len(low), bool))
        return jax.lax.scan(step, first, length=task.max_steps)[0][1:]
