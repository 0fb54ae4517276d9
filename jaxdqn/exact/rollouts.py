"""A grid's solution played in the true dynamics."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.exact.dynamics import Dynamics, Moves, Term, in_chunks
from jaxdqn.exact.grid import Grid
from jaxdqn.exact.model import horizon
from jaxdqn.exact.paths import PATH_STEPS

STARTS = 1000
RANDOM_STARTS = 2000
STRETCH = 100  # steps in one call
MAX_STEPS = 20_000  # an episode that is longer, and within its limit, has no true return


class Episodes(NamedTuple):
    """[episodes]. The discounted sums have no time limit."""

    discounted: np.ndarray
    true_return: np.ndarray
    steps: np.ndarray
    ended: np.ndarray
    finishes: np.ndarray  # whether it terminates at all
    outside: np.ndarray  # [axes]: the discounted share of the time spent beyond the ranges
    stretches: list[tuple[Moves, np.ndarray]]  # the steps, and their discounts by episode
    path: Moves

    def earned(self, dynamics: Dynamics, term: Term, reduced: bool) -> np.ndarray:
        """The discounted sum of a shaping's terms, or of what is left of them."""
        total = np.zeros(len(self.steps))
        for moves, discounts in self.stretches:
            terms = dynamics.shaping(term, moves)[reduced]
            total += np.bincount(
                discounts.nonzero()[1], terms * discounts[discounts > 0], len(total)
            )
        return total


def _greedy(dynamics: Dynamics, grid: Grid, gaps: jax.Array, words: jax.Array) -> jax.Array:
    corners, weights, _ = grid.corners(words)
    gap = (weights[:, None] * gaps[corners]).sum(axis=0)
    return jnp.argmin(jnp.where(dynamics.mask(words), gap, jnp.inf)).astype(jnp.int32)


class Player:
    """Every policy meets the same starts and the same noise."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics, self.starts = dynamics, _starts(dynamics)

        def stretch(grid: Grid, gaps: jax.Array, words: jax.Array, seed: jax.Array) -> Any:
            def step(words: jax.Array, keys: jax.Array) -> Any:
                action = jax.vmap(partial(_greedy, dynamics, grid, gaps))(words)
                after, reward, ended = jax.vmap(dynamics.step)(keys, words, action)
                return after, (Moves(words, action, after, ended), reward, grid.outside(words))  # type: ignore[arg-type]

            keys = jax.random.split(jax.random.key(seed), (STRETCH, len(words)))
            return jax.lax.scan(step, words, keys)

        self._stretch = jax.jit(stretch)
        self._actions = jax.jit(jax.vmap(partial(_greedy, dynamics), (None, None, 0)))

    def actions(self, grid: Grid, gaps: np.ndarray, states: np.ndarray) -> np.ndarray:
        return in_chunks(partial(self._actions, grid, _table(gaps)), states)

    def play(self, grid: Grid, gaps: np.ndarray) -> Episodes:
        """The action taken has the least gap, interpolated at the true state."""
        gamma, limit, words = self.dynamics.gamma, self.dynamics.task.max_steps, self.starts
        table, alive, sums = _table(gaps), np.ones(len(words), bool), np.zeros((4, len(words)))
        outside, stretches, path, far = np.zeros(len(grid.low)), [], [], horizon(gamma, 1e-5)
        for first in range(0, max(far, min(limit, MAX_STEPS)), STRETCH):
            words, (moves, reward, strayed) = jax.device_get(
                self._stretch(grid, table, words, np.uint32(1 + first))
            )
            going = np.logical_and.accumulate(np.vstack([alive, ~moves.terminated]))
            live, alive = going[:-1], going[-1]
            time = np.arange(first, first + STRETCH)[:, None]
            discounts, counted = np.where(live, gamma**time, 0), live & (time < limit)
            reward = np.where(live, reward, 0)
            parts = discounts * reward, counted * reward, counted, counted & moves.terminated
            sums += [x.sum(axis=0, dtype=float) for x in parts]
            outside += (1 - gamma) * np.tensordot(discounts, strayed, 2) / len(words)
            if first < far:
                stretches.append((Moves(*(x[discounts > 0] for x in moves)), discounts))
            if first < PATH_STEPS:
                path.append([x[live[:, len(words) // 2], len(words) // 2] for x in moves])
            if not alive.any():
                break
        if alive.any() and limit > first + STRETCH:
            sums[1:3] = np.nan
        shown = Moves(*map(np.concatenate, zip(*path, strict=True)))
        return Episodes(sums[0], sums[1], sums[2], sums[3], ~alive, outside, stretches, shown)


def _table(gaps: np.ndarray) -> jax.Array:
    """[points, actions], scaled to fit float32. An illegal action counts as the worst."""
    known = np.isfinite(gaps)
    gaps = np.where(known, gaps, np.where(known, gaps, 0).max(axis=0))
    return jax.device_put((gaps / (gaps.max() or 1)).T.astype(np.float32, order="C"))


def _starts(dynamics: Dynamics) -> np.ndarray:
    """Evenly spread over the task's own starts: every 64th of many, in sorted order."""
    count = RANDOM_STARTS if dynamics.random else STARTS if dynamics.random_start else 1

    def draw() -> jax.Array:
        return jax.vmap(dynamics.reset)(jax.random.split(jax.random.key(0), 64 * count))

    drawn = np.asarray(jax.jit(draw)())
    return drawn[np.lexsort(drawn.view(np.float32).T[::-1])[32::64]]
