"""A finite decision process, and its solution in float64."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

ROUNDING = 32 * np.finfo(float).eps
DENSE = 200  # states up to which a policy's matrix is squared whole
SWEEPS = 2, 30  # in each round of `solve`: over all actions, and then over the greedy ones
MAX_WORK = 10**10  # transitions visited by one sum


def horizon(gamma: float, remainder: float) -> int:
    """The steps after which discounting leaves only `remainder`."""
    return math.ceil(math.log(remainder) / math.log(gamma)) if gamma > 0 else 1


class Solution(NamedTuple):
    values: np.ndarray  # [states]
    gaps: np.ndarray  # [actions, states]: what each action loses against the best
    noise: np.ndarray  # [actions, states]: a gap up to this may be none
    converged: bool

    @property
    def policy(self) -> np.ndarray:
        return self.gaps.argmin(axis=0)


@dataclass(frozen=True)
class Model:
    """Rewards are [actions, states], with -inf for an action that may not be taken.

    A terminal state has no moves and no reward.
    """

    moves: sparse.csr_array  # [actions × states, states]: chances
    gamma: float

    @property
    def size(self) -> int:
        return self.moves.shape[1]

    def under(self, policy: np.ndarray) -> sparse.csr_array:
        return self.moves[policy * self.size + np.arange(self.size)]

    def ahead(self, values: np.ndarray) -> np.ndarray:
        """The expectation of `values` after each action, [actions, states]."""
        return (self.moves @ values).reshape(-1, self.size)

    def solve(
        self, reward: np.ndarray, guess: np.ndarray | None = None, precision: float = ROUNDING
    ) -> Solution:
        """Modified policy iteration, until each state's Bellman equation holds.

        `precision` is relative to that state's own numbers, so that a huge reward elsewhere hides
        nothing.
        """
        gamma, states = self.gamma, np.arange(self.size)
        values = np.zeros(self.size) if guess is None else guess
        for round in range(8 + horizon(gamma, 1e-16) // 8):
            for _ in range(SWEEPS[0]):
                before, q_values = values, reward + self.ahead(gamma * values)
                values = q_values.max(axis=0)
            policy = q_values.argmax(axis=0)
            step, earned = gamma * self.under(policy), reward[policy, states]
            size = np.abs(earned) + step @ np.abs(before)
            # Values that fall towards 0 would never settle relative to themselves.
            floor = np.finfo(float).tiny if _squares(step) else precision * size.mean()
            if converged := bool((np.abs(values - before) <= precision * size + floor).all()):
                break
            if _squares(step):
                values = total(step, earned, 2**17)
                for _ in range(min(4 * round, 200)):  # news of a far goal moves a step a sweep
                    values = (reward + self.ahead(gamma * values)).max(axis=0)
            else:
                for _ in range(SWEEPS[1]):
                    values = earned + step @ values
        sizes = np.where(np.isfinite(reward), np.abs(reward), 0) + gamma * self.ahead(size)
        noise = (precision * (sizes + size) + floor) / (1 - gamma)
        return Solution(values, values - q_values, noise, converged)

    def discounted(self, policy: np.ndarray, reward: np.ndarray) -> np.ndarray:
        """The values of `policy`."""
        earned = reward[policy, np.arange(self.size)]
        return total(self.gamma * self.under(policy), earned, horizon(self.gamma, 1e-16))

    def stake(self, reward: np.ndarray, solution: Solution, start: np.ndarray) -> float:
        """What there is to lose: the optimum's lead over random play, or all that it collects.

        The smaller counts, so that neither an offset in the rewards nor a huge penalty inflates it.
        """
        allowed = np.isfinite(solution.gaps)
        shares = allowed / allowed.sum(axis=0)
        mixing = sparse.hstack([sparse.diags_array(share) for share in shares], format="csr")
        loss = (shares * np.where(allowed, solution.gaps, 0)).sum(axis=0)
        lead = total(self.gamma * mixing @ self.moves, loss, horizon(self.gamma, 0.2))
        collected = np.abs(reward[solution.policy, np.arange(self.size)])
        size = total(self.gamma * self.under(solution.policy), collected, horizon(self.gamma, 0.05))
        return float(min(start @ lead, start @ size))

    def best_within(self, reward: np.ndarray, steps: int) -> np.ndarray:
        """The best undiscounted return of a policy that knows the time; NaN if that is too dear."""
        values = np.zeros(self.size)
        if steps * (self.moves.nnz + 10**4) > MAX_WORK // 5:
            return values * np.nan
        for _ in range(steps):
            values = (reward + self.ahead(values)).max(axis=0)
        return values


def _squares(step: sparse.csr_array) -> bool:
    """Whether powers of `step` stay cheap: it is small, or has no choice of successors."""
    return step.shape[0] <= DENSE or np.diff(step.indptr).max() <= 1


def total(step: sparse.csr_array, reward: np.ndarray, count: int) -> np.ndarray:
    """The sum of stepᵗ @ reward for t below `count`; NaN if that is too much work."""
    result = np.zeros_like(reward)
    if not _squares(step):
        for done in range(count):
            result = result + reward
            reward = step @ reward
            if done % 16 == 0 and np.abs(reward).max() <= 1e-13 * np.abs(result).max():
                break
            if done * (step.nnz + 10**4) > MAX_WORK:
                return result * np.nan
        return result
    power: Any = step.toarray() if step.shape[0] <= DENSE else step
    while True:
        if count & 1:
            result = reward + power @ result
        if not (count := count >> 1):
            return result
        reward, power = reward + power @ reward, power @ power
