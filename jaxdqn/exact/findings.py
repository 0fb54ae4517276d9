"""What solving a shaped task found, and the verdict that this supports."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxdqn.exact.dynamics import Dynamics, Moves, Term
from jaxdqn.store.audits import INCONCLUSIVE, NEVER, PRESERVES

RESOLUTION = 0.002  # of what is at stake in the task: the most regret that may pass unseen


class Play(NamedTuple):
    """A policy in the unshaped task. Means over its starts."""

    discounted: float  # with no time limit
    true_return: float  # this and the rest are within the time limit
    steps: float
    ended: float  # the share of episodes that terminate


class Finding(NamedTuple):
    optimal: Play
    shaped: Play
    regret: float  # discounted
    error: float  # of `regret`
    return_error: float  # of the returns and their difference
    tolerance: float  # the largest regret with error that counts as none
    doubt: str | None  # why the numbers cannot be trusted, and what would help
    path: Moves  # from the likeliest start
    actions: np.ndarray | None = None  # [y, x], where the state is two numbers on a grid
    refinable: bool = True  # whether a finer model could lift the doubt

    @property
    def changes(self) -> bool:
        return not self.doubt and self.regret > self.error

    @property
    def preserves(self) -> bool:
        shown = abs(self.regret) <= self.error and abs(self.regret) + self.error <= self.tolerance
        return not self.doubt and shown

    @property
    def settled(self) -> bool:
        return self.changes or self.preserves

    def unless_hidden(self) -> "Finding":
        """Not `preserves` if the true return falls, at steps that discounting all but ignores."""
        lost = self.optimal.true_return - self.shaped.true_return
        seen = self.return_error + RESOLUTION * abs(self.optimal.true_return)
        if not (self.preserves and lost > seen):
            return self
        doubt = f"it costs {lost:.3g} so late that this γ hides it; try a larger --gamma"
        return self._replace(doubt=doubt, refinable=False)


class Solver(Protocol):
    """A task at one resolution."""

    method: str  # in words
    advice: str  # what would make the error smaller
    dynamics: Dynamics
    unshaped: Finding
    unsound: str | None  # why the unshaped solution cannot be trusted

    def find(self, term: Term, coef: float) -> Finding: ...

    def is_potential(self, term: Term) -> bool:
        """Whether `term` is a potential difference on every transition of the model."""

    def finer(self) -> "Solver | None":
        """At the next resolution, if that is within the budget."""

    def best_return(self) -> float | None:
        """What can be had within the time limit, if the optimum ends its episodes only later."""


def verdict(found: Finding, advice: str) -> str:
    optimal, shaped = found.optimal, found.shaped
    if found.preserves:
        return PRESERVES + (
            f" to within {abs(found.regret) + found.error:.2g}" if found.error else ""
        )
    if not found.changes:
        vague = f"a discounted regret of {found.regret:.2g} ± {found.error:.2g} cannot tell"
        return f"{INCONCLUSIVE}: {found.doubt or f'{vague}; {advice}'}"
    if optimal.ended >= 0.5 and shaped.ended == 0:
        return NEVER
    lost = optimal.true_return - shaped.true_return
    if lost > found.return_error:
        words = f"costs {lost:.3g} ({found.regret:.3g} discounted)"
    else:  # a gain is possible: the optimum is that of the discounted return
        gain = f" and gains {-lost:.3g}, but" if -lost > found.return_error else " and"
        words = f"changes the optimum{gain} costs {found.regret:.3g} discounted"
    before, after = f"{optimal.steps:.3g}", f"{shaped.steps:.3g}"
    if abs(shaped.steps - optimal.steps) > 0.02 * optimal.steps:
        way = "grows" if shaped.steps > optimal.steps else "shrinks"
        words += f"; the path {way} from {float(before):g} steps to {float(after):g}"
    return words
