"""Value iteration on a grid, for a task and several shapings of it at once.

A step from a grid point lands between points, and is treated as a lottery among the corners of
its cell with the weights of multilinear interpolation. Shaping is evaluated at those same
corners. Taken at the exact next state, beside an interpolated value, even a true potential would
leave an error that grows with its coefficient.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.device.shaping import Transition
from jaxdqn.device.task import Task

TOLERANCE = 1e-5  # on the change of a value in one sweep, relative to the largest task reward
CHECK_EVERY = 16  # sweeps

Terms = Callable[[Transition], jax.Array]  # -> [shapings]: what each adds to the reward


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


def look_ahead(grid: Grid, terms: Terms, gamma: float, state: Any) -> tuple[jax.Array, ...]:
    """Each action from `state`: rewards [A, shapings]; corners and their discounts [A, 2^d]."""
    task = grid.task

    def one(action: jax.Array) -> tuple[jax.Array, ...]:
        out = task.step(jax.random.key(0), state, action, task.params)
        terminated = jnp.asarray(out.terminated).reshape(())
        flats, weights, corners = zip(*grid.corners(out.state), strict=True)

        def term(next_state: Any) -> jax.Array:
            return terms(Transition(state, action, next_state, terminated, jnp.float32(gamma)))

        spread = sum(weight * term(corner) for weight, corner in zip(weights, corners, strict=True))
        reward = jnp.reshape(out.reward, ()) + jnp.where(terminated, term(out.state), spread)
        return reward, jnp.stack(flats), jnp.where(terminated, 0, gamma) * jnp.stack(weights)

    return jax.vmap(one)(jnp.arange(task.num_actions, dtype=jnp.int32))


def _q_values(
    values: jax.Array, rewards: jax.Array, flats: jax.Array, discounts: jax.Array
) -> list:
    """[..., shapings] for each action, from `look_ahead` with any leading axes."""

    def at(index: jax.Array) -> jax.Array:
        return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return [
        rewards[..., a, :]
        + sum(discounts[..., a, k, None] * at(flats[..., a, k]) for k in range(flats.shape[-1]))
        for a in range(flats.shape[-2])
    ]


def solve(grid: Grid, terms: Terms, gamma: float, start: jax.Array, tolerance: Any) -> jax.Array:
    """The optimal values, [size, shapings], from the guess `start`. Shaping 0 must be none.

    It stops when no value changes by more than the others, give or take the tolerance, or once
    discounting has shrunk any error of the guess a millionfold.
    """
    model = jax.vmap(lambda state: look_ahead(grid, terms, gamma, state))(grid.states())
    limit = math.ceil(math.log(1e-6) / math.log(gamma)) if gamma > 0 else 1
    ends = (model[2].sum(axis=-1) == 0).any()  # then a change common to all values matters too

    def sweep(_: Any, values: jax.Array) -> jax.Array:
        best, *others = _q_values(values, *model)
        for q in others:
            best = jnp.maximum(best, q)
        return best

    def some_sweeps(carry: tuple) -> tuple:
        values, sweeps, _ = carry
        # In pairs, so that two buffers swap roles and none is copied.
        after = jax.lax.fori_loop(0, CHECK_EVERY, sweep, values, unroll=2)
        change = (after - values) / CHECK_EVERY
        span = jnp.where(ends, jnp.abs(change).max(axis=0), change.max(axis=0) - change.min(axis=0))
        rounding = 2 * np.finfo(np.float32).eps * jnp.abs(after).max(axis=0)
        return after, sweeps + CHECK_EVERY, (span > tolerance + rounding).any()

    return jax.lax.while_loop(
        lambda carry: carry[2] & (carry[1] < limit), some_sweeps, (start, 0, jnp.bool_(True))
    )[0]


def interpolate(grid: Grid, values: jax.Array, states: Any) -> jax.Array:
    """`values` at any `states`, [count, shapings]."""
    return sum(weight[:, None] * values[flat] for flat, weight, _ in grid.corners(states))  # type: ignore[return-value]


def greedy(grid: Grid, terms: Terms, gamma: float, values: jax.Array, state: Any) -> jax.Array:
    """Each shaping's best action in `state`, [shapings]."""
    q_values = _q_values(values, *look_ahead(grid, terms, gamma, state))
    return jnp.argmax(jnp.stack(q_values), axis=0).astype(jnp.int32)


def play(
    grid: Grid, terms: Terms, gamma: float, values: jax.Array, start: Any, shaping: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """One episode of one solution in the true dynamics.

    Returns its unshaped return, whether it terminated, and for each axis whether it left the grid.
    """
    task = grid.task
    low, high = np.array(task.state_ranges, np.float32).T
    bounded = np.array([name not in task.periodic for name in task.state_ranges._fields])

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        state, total, ended, strayed = carry
        outside = jnp.abs(jnp.stack(state) - (low + high) / 2) > 0.5001 * (high - low)
        action = greedy(grid, terms, gamma, values, state)[shaping]
        out = task.step(jax.random.key(0), state, action, task.params)
        total += jnp.where(ended, 0, jnp.reshape(out.reward, ()))
        strayed |= outside & bounded & ~ended
        return (out.state, total, ended | jnp.reshape(out.terminated, ()), strayed), None

    first = (start, jnp.float32(0), jnp.bool_(False), jnp.zeros(len(low), bool))
    return jax.lax.scan(step, first, length=task.max_steps)[0][1:]
