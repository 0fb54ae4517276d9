"""The audit of a task whose states can be listed."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from jaxdqn.exact import strata
from jaxdqn.exact.dynamics import Moves, Term
from jaxdqn.exact.enumeration import BATCHES, MAX_WORDS, Enumerator
from jaxdqn.exact.findings import RESOLUTION, Finding, Play
from jaxdqn.exact.graph import Graph
from jaxdqn.exact.model import DENSE, ROUNDING, Model, Solution, horizon, total
from jaxdqn.exact.paths import PATH_STEPS

FIRST_SAMPLES, MAX_SAMPLES = 4 * 10**7, 10**9  # steps of a random task
SAMPLED = 1e-10  # the precision to which a large random model is solved
UNSETTLED = "the solver did not converge; a smaller --gamma would help"


class Replica(NamedTuple):
    """The unshaped task as all samples have it, or as one batch of them does."""

    model: Model
    reward: np.ndarray
    solution: Solution
    starts: np.ndarray  # [any, states]

    @property
    def losses(self) -> np.ndarray:
        """What each action loses, [actions, states]. A policy's regret is its discounted loss."""
        return np.where(self.solution.gaps > self.solution.noise, self.solution.gaps, 0)


class Finite:
    """A random task is solved for all its samples, and again for each batch of them.

    An error is the furthest that a batch's figure lies from the whole's: some five standard errors.
    """

    advice = "the task's chances are sampled, and two policies are too close to tell apart"

    def __init__(self, enumerator: Enumerator, graph: Graph, size: int, most_samples: int) -> None:
        self.enumerator, self.graph, self.size = enumerator, graph, size
        self.most_samples, self.task, self._lock = most_samples, graph.dynamics.task, Lock()
        self.dynamics = graph.dynamics
        self.method = f"all {len(graph.states):,} reachable states"
        starts, sampled = enumerator.starts(), len(graph.chances) > 1
        self.precision = SAMPLED if sampled and len(graph.states) > DENSE else ROUNDING
        self.start = starts.mean(axis=0)

        model, reward = graph.model()
        solution = model.solve(reward, precision=self.precision)
        own = np.vstack([self.start, starts[: 0 if sampled else None]])
        self.replicas = [Replica(model, reward, solution, own)]
        if size > 1:
            self.method += f", with {BATCHES * size:,} samples of each step"
            self.method += " (a rarer outcome may be missed)"
        if sampled:

            def replica(batch: int) -> Replica:
                model, reward = graph.model(batch)
                solved = model.solve(reward, solution.values, self.precision)
                return Replica(model, reward, solved, starts[[batch % len(starts)]])

            self.replicas += _side_by_side(replica, range(BATCHES))

        self._optimal = self._play([r.solution.policy for r in self.replicas])
        optimal, errors = Play(*self._optimal[0]), _spread(self._optimal)
        converged = all(replica.solution.converged for replica in self.replicas)
        # The values against the solution's own policy, summed step by step.
        agrees = abs(optimal.discounted - self.start @ solution.values) <= 4 * (
            self.start @ solution.noise.max(axis=0) + 1e-12 * np.abs(solution.values).max()
        )
        self.unsound = doubt = None if converged and agrees else UNSETTLED
        path = self._path(solution.policy)
        self.unshaped = Finding(optimal, optimal, 0, 0, errors[:2].max(), 0, doubt, path)

    @classmethod
    def of(cls, enumerator: Enumerator, most_samples: int = MAX_SAMPLES) -> "Finite":
        """A random task is first explored with few samples, to learn how many it can be given."""
        size = strata.SIZES[0] if enumerator.dynamics.random else 1
        graph = enumerator.graph(size)
        if size > 1:
            least = min(strata.SIZES[2], _affordable(graph, most_samples))
            usual = min(strata.SIZES[4], _affordable(graph, most_samples // 2))
            size = max(least, usual, _affordable(graph, min(FIRST_SAMPLES, most_samples)))
            graph = enumerator.graph(size)
        return cls(enumerator, graph, size, most_samples)

    def finer(self) -> "Finite | None":
        with self._lock:
            return self._finer

    @cached_property
    def _finer(self) -> "Finite | None":
        size = _affordable(self.graph, self.most_samples)
        if len(self.replicas) == 1 or size <= self.size:
            return None
        return Finite(self.enumerator, self.enumerator.graph(size), size, self.most_samples)

    def is_potential(self, term: Term) -> bool:
        return not self.graph.shaped(term).terms.any()

    def find(self, term: Term, coef: float) -> Finding:
        if not coef or self.is_potential(term):
            return self.unshaped
        terms = self.graph.shaped(term).terms

        def solve(replica: Replica, guess: Solution) -> tuple[Solution, Solution]:
            """The shaped task, and among its optimal policies the one that loses most."""
            reward = replica.reward + coef * self.graph.expected(replica.model, terms)
            own = replica.model.solve(reward, guess.values, self.precision)
            return own, self._among(replica, own, replica.losses)

        shaped, worst = solve(self.replicas[0], self.replicas[0].solution)
        solved = [(shaped, worst), *_side_by_side(lambda r: solve(r, shaped), self.replicas[1:])]
        regrets, policies = [w.values for _, w in solved], [w.policy for _, w in solved]
        converged = all(solution.converged for pair in solved for solution in pair)

        pooled, plays = self.replicas[0], self._play(policies)
        means = np.hstack([r.starts @ x for r, x in zip(self.replicas, regrets, strict=True)])
        regret, error = float(means[0]), float(_spread(means))
        # All batches may agree, but a chance is known only to one sample a batch.
        error += min(np.ptp(regrets[0][self.start > 0]) / self.enumerator.start_size, regret / 2)
        if regret > 0 and len(self.replicas) > 1:
            error += self._stake / self.size
        doubt = self.unsound if converged else UNSETTLED
        if regret > error:
            least = -self.start @ self._among(pooled, shaped, -pooled.losses).values
            if least <= error:
                doubt = doubt or (
                    f"the shaped task has several optimal policies, which lose from "
                    f"{abs(least):.2g} to {regret:.2g} discounted; another --coef may break the tie"
                )
        lost = self._optimal[:, 1] - plays[:, 1]
        return_error = max(self.unshaped.return_error, _spread(plays)[1], _spread(lost))
        found = Finding(
            self.unshaped.optimal,
            Play(*plays[0]),
            regret,
            error,
            float(return_error),
            RESOLUTION * self._stake if error else 0,
            doubt,
            self._path(policies[0]),
        )
        return found.unless_hidden() if error or not self.dynamics.gamma else found

    def best_return(self) -> float | None:
        model, reward, solution, _ = self.replicas[0]
        ending = model.ahead(self.graph.terminal.astype(float))[solution.policy, range(model.size)]
        steps = self.task.max_steps + horizon(model.gamma, 1e-4)
        late = self.start @ total(model.under(solution.policy), ending, steps)
        if not late - self.unshaped.optimal.ended > 0.01:
            return None
        return float(self.start @ model.best_within(reward, self.task.max_steps))

    def _among(self, replica: Replica, shaped: Solution, reward: np.ndarray) -> Solution:
        """The best policy for `reward` among those that are optimal in `shaped`."""
        allowed = np.where(shaped.gaps <= shaped.noise, reward, -np.inf)
        return replica.model.solve(allowed, precision=self.precision**0.5)

    @cached_property
    def _stake(self) -> float:
        model, reward, solution, _ = self.replicas[0]
        return model.stake(reward, solution, self.start)

    def _play(self, policies: list[np.ndarray]) -> np.ndarray:
        """[replicas and their starts, the fields of Play]."""
        ends = self.graph.terminal.astype(float)

        def play(replica: Replica, policy: np.ndarray) -> np.ndarray:
            model, reward, _, starts = replica
            step, earned = model.under(policy), reward[policy, np.arange(model.size)]
            sums = total(step, np.stack([earned, 1 - ends, step @ ends], 1), self.task.max_steps)
            return starts @ np.column_stack([model.discounted(policy, reward), sums])

        return np.vstack(_side_by_side(play, self.replicas, policies))

    def _path(self, policy: np.ndarray) -> Moves:
        """One episode, with no time limit. Its chance is drawn with a fixed seed."""
        moves, random = self.replicas[0].model.moves, np.random.default_rng(0)
        state, taken = int(self.start.argmax()), []
        for chance in random.random(PATH_STEPS):
            row = policy[state] * len(policy) + state
            first, end = moves.indptr[row : row + 2]
            if first == end:
                break
            taken.append(first + np.searchsorted(moves.data[first:end].cumsum()[:-1], chance))
            state = moves.indices[taken[-1]]
        return self.graph.moves(np.array(taken))


def _side_by_side(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """`map` on two threads, which sparse products allow."""
    pool = ThreadPoolExecutor(2)
    try:
        return list(pool.map(function, *columns))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _affordable(graph: Graph, samples: int) -> int:
    """The most keys a batch for which stepping all of `graph` takes at most `samples`."""
    most = min(samples // graph.rewards[0].size, MAX_WORDS // (graph.dynamics.words + 1)) // BATCHES
    return max((size for size in strata.SIZES if size <= most), default=strata.SIZES[0])


def _spread(figures: np.ndarray) -> np.ndarray:
    """The furthest that any row lies from the first."""
    spread = np.abs(figures - figures[0]).max(axis=0)
    return np.where(spread > ROUNDING * np.abs(figures[0]), spread, 0)
