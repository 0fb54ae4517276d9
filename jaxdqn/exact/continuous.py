"""The audit of a continuous task: solved on two grids, and played in the true dynamics."""

from functools import cached_property
from threading import Lock
from typing import NamedTuple

import jax
import numpy as np

from jaxdqn.agent.task import Task, Timed
from jaxdqn.errors import unknown
from jaxdqn.exact import grid
from jaxdqn.exact.dynamics import Dynamics, Term, TooLargeError
from jaxdqn.exact.findings import RESOLUTION, Finding, Play
from jaxdqn.exact.grid import Grid, Mesher
from jaxdqn.exact.model import Solution
from jaxdqn.exact.rollouts import Episodes, Player

POINTS = {1: 20_001, 2: 701, 3: 81, 4: 27}  # a side of the first grid, by the state's size
MIN_POINTS = 9
MAP_POINTS = 200
PRECISION = 1e-6
AGREEMENT = 0.05  # between a solution's values and its play, relative to what it collects
STRAYING = 0.001  # the share of its time that a policy may spend beyond the ranges
STANDARD_ERRORS = 4


def check_ranges(task: Task) -> None:
    """Raises TooLargeError with the reason why `task` fits no grid."""
    ranges = task.state_ranges
    if ranges is None:
        raise TooLargeError("a grid needs plain functions that declare STATE_RANGES")
    state = jax.eval_shape(lambda: task.reset(jax.random.key(0), task.params)[0])
    if isinstance(state, Timed):
        raise TooLargeError("a grid cannot hold its deadline, but takes --time-limit truncates")
    if not hasattr(state, "_fields") or type(ranges) is not type(state):
        raise TooLargeError("for a grid its state and STATE_RANGES must be the same NamedTuple")
    if any(getattr(x, "shape", None) != () or x.dtype != np.float32 for x in state):
        raise TooLargeError("for a grid each field of its state must be one float")
    if any(np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf for ends in ranges):
        raise TooLargeError("each of STATE_RANGES must be (low, high), both finite")
    for name in set(task.periodic) - set(ranges._fields):
        raise unknown("field in PERIODIC:", name, ranges._fields)
    if len(state) not in POINTS:
        raise TooLargeError(f"its state has {len(state)} numbers, and a grid takes {max(POINTS)}")


def points_within(dynamics: Dynamics, transitions: int) -> int:
    return int((transitions / grid.transitions(dynamics, 1)) ** (1 / dynamics.words) + 1e-9)


class Trial(NamedTuple):
    """One reward, solved on one grid and played."""

    solution: Solution
    episodes: Episodes


class Level:
    """The task on one grid."""

    def __init__(self, mesher: Mesher, player: Player, points: int, rough: "Level | None") -> None:
        self.mesher, self.player, self.points = mesher, player, points
        self.grid = Grid.of(mesher.dynamics.task, points)
        self.graph = mesher.graph(self.grid)
        self.model, self.reward = self.graph.model()
        self.start = self._weights(player.starts)
        guess = rough.values_on(self, rough.unshaped) if rough else None
        self.unshaped: Trial = self.solve(0, guess)

    def solve(self, added: np.ndarray | float, guess: np.ndarray | None) -> Trial:
        solution = self.model.solve(self.reward + added, guess, PRECISION)
        size = self.points ** len(self.grid.low)
        return Trial(solution, self.player.play(self.grid, solution.gaps[:, :size]))

    def values_on(self, other: "Level", trial: Trial) -> np.ndarray:
        corners, weights = self.mesher.corners(self.grid, other.graph.states)
        return (trial.solution.values[corners] * weights).sum(axis=1) * ~other.graph.terminal

    def _weights(self, states: np.ndarray) -> np.ndarray:
        corners, weights = self.mesher.corners(self.grid, states)
        return np.bincount(corners.ravel(), weights.ravel(), self.model.size) / len(states)


class Continuous:
    """An error is how far returns move between the grids, and any sampling error."""

    def __init__(self, coarse: Level, fine: Level, most_points: int) -> None:
        self.levels, self.most_points, self._lock = (coarse, fine), most_points, Lock()
        self.dynamics, self.fine = fine.graph.dynamics, fine
        self.method = f"grids of {coarse.points:,} and {fine.points:,} points a side"
        self.advice = f"try --points {2 * fine.points - 1}, or narrower STATE_RANGES"
        if name := self._strays(fine.unshaped):
            raise TooLargeError(f"an optimal policy takes {name} outside its declared STATE_RANGES")
        trials = [level.unshaped for level in self.levels]
        self.stake = fine.model.stake(fine.reward, fine.unshaped.solution, fine.start)
        self.unsound = self._doubt(fine.unshaped, 0)
        compared = self._compare(trials, None)
        self.unshaped = compared._replace(error=0, tolerance=0)

    @classmethod
    def of(cls, dynamics: Dynamics, points: int, most_points: int) -> "Continuous":
        mesher, player = Mesher(dynamics), Player(dynamics)
        coarse = Level(mesher, player, (points + 1) // 2, None)
        return cls(coarse, Level(mesher, player, points, coarse), most_points)

    def finer(self) -> "Continuous | None":
        with self._lock:
            return self._finer

    @cached_property
    def _finer(self) -> "Continuous | None":
        fine, points = self.fine, min(2 * self.fine.points - 1, self.most_points)
        if points < 1.4 * fine.points:  # too alike for their difference to show the error
            return None
        return Continuous(fine, Level(fine.mesher, fine.player, points, fine), self.most_points)

    def is_potential(self, term: Term) -> bool:
        found = self._bound(term, 1)
        return found is not None and not found.error

    def find(self, term: Term, coef: float) -> Finding:
        fine, dynamics = self.fine, self.dynamics
        reduced = fine.graph.shaped(term).reduced
        if bound := self._bound(term, coef):
            return bound

        trials: list[Trial] = []
        for level in self.levels:
            added = coef * level.graph.expected(level.model, level.graph.shaped(term).terms)
            same = trials and self.levels[0].graph.shaped(term).reduced == reduced
            guess = self.levels[0].values_on(level, trials[0]) if same else None
            trials.append(level.solve(added, guess))
        own, other = (
            coef * trial.episodes.earned(dynamics, term, reduced)
            for trial in (trials[1], fine.unshaped)
        )
        found = self._compare(trials, self.unsound or self._doubt(trials[1], own))
        if name := self._strays(trials[1]):
            doubt = f"the shaped optimum takes {name} outside STATE_RANGES; widen them"
            return found._replace(doubt=doubt, refinable=False)
        # In the true dynamics, each solution must be the better one for its own reward.
        if found.changes and not own.mean() - other.mean() > found.regret:
            doubt = f"the shaped solution does not beat the unshaped one; {self.advice}"
            return found._replace(doubt=doubt)
        return found.unless_hidden()

    def best_return(self) -> float | None:
        fine, played = self.fine, self.fine.unshaped.episodes
        if played.finishes.mean() - played.ended.mean() <= 0.01:
            return None
        return float(fine.start @ fine.model.best_within(fine.reward, self.dynamics.task.max_steps))

    def _bound(self, term: Term, coef: float) -> Finding | None:
        """The finding, if the shaping is so near a potential difference that it cannot matter.

        No policy can gain more from what is left than its range, discounted for ever.
        """
        graph, played = self.fine.graph, self.fine.unshaped.episodes
        terms, reduced = graph.shaped(term)
        ends = [terms.min(), terms.max(), *([0] if graph.terminal.any() else [])]

        def most() -> float:
            return abs(coef) * np.ptp(ends) / (1 - self.dynamics.gamma)

        tolerance = 0 if self.unsound else RESOLUTION * self.stake
        for moves, _ in played.stretches:  # between the grid's points too
            if not most() <= tolerance:
                return None
            met = self.dynamics.shaping(term, moves)[reduced]
            ends += [met.min(), met.max()]
        found = self.unshaped._replace(error=most(), tolerance=tolerance)
        return found if found.preserves else None

    def _doubt(self, trial: Trial, shaping: np.ndarray | float) -> str | None:
        """What is wrong with a solution on the finer grid, given the shaping that it earned."""
        played, values = trial.episodes.discounted, trial.solution.values
        promised, got = self.fine.start @ values, played + shaping
        slack = AGREEMENT * (np.abs(played).mean() + np.abs(shaping).mean()) + self._sampling(got)
        if not trial.solution.converged:
            return "the solver did not converge; a smaller --gamma would help"
        if not self.stake > 0:
            return f"no action matters on this grid, which may have missed a goal; {self.advice}"
        if not abs(promised - got.mean()) <= slack:
            return (
                f"the grid promises {promised:.3g} but play gives {got.mean():.3g}; {self.advice}"
            )
        return None

    def _strays(self, trial: Trial) -> str | None:
        outside = trial.episodes.outside
        names = self.dynamics.task.state_ranges._fields
        return names[outside.argmax()] if outside.max() > STRAYING else None

    def _sampling(self, samples: np.ndarray) -> float:
        random = self.dynamics.random
        return STANDARD_ERRORS * samples.std() / np.sqrt(len(samples)) if random else 0

    def _compare(self, shaped: list[Trial], doubt: str | None) -> Finding:
        optimal, found = (
            [level.unshaped.episodes for level in self.levels],
            [trial.episodes for trial in shaped],
        )

        def error(field: int) -> float:
            """Start by start where chance allows, so that moves of opposite sign cannot cancel."""
            moves = [fine[field] - coarse[field] for coarse, fine in (optimal, found)]  # type: ignore[operator]
            moved = sum(abs(x.mean()) if self.dynamics.random else np.abs(x).mean() for x in moves)
            return moved + self._sampling(optimal[1][field] - found[1][field])  # type: ignore[operator]

        before, after = (Play(*(float(np.mean(x)) for x in e[1][:4])) for e in (optimal, found))  # type: ignore[arg-type]
        sampling = max(self._sampling(e[1].true_return) for e in (optimal, found))
        actions = None
        if self.dynamics.words == 2:
            fine, states = self.fine, Grid.of(self.dynamics.task, MAP_POINTS).states()
            gaps = shaped[1].solution.gaps[:, : fine.points**2]
            actions = fine.player.actions(fine.grid, gaps, states).reshape(MAP_POINTS, -1).T
        return Finding(
            before,
            after,
            before.discounted - after.discounted,
            error(0) + 1e-5 * abs(before.discounted),  # the episodes are cut where this is left
            error(1) + sampling,
            RESOLUTION * self.stake,
            doubt,
            found[1].path,
            actions,
        )
