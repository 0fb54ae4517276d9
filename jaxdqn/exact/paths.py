"""One episode of a policy, to show how a shaping changes it."""

from typing import NamedTuple

import numpy as np

from jaxdqn.exact.dynamics import Dynamics, Moves, Term

PATH_STEPS = 1000
NEAR = 0.02  # of the path's extent: a continuous path that comes back this close has looped


class Loop(NamedTuple):
    first: int  # the step at which one lap begins
    steps: int
    earns: float  # the shaping's terms over a lap, undiscounted


class Path(NamedTuple):
    """It has no time limit, as the solutions have none."""

    fields: dict[str, np.ndarray]  # [steps + 1]: the numbers of the state
    actions: np.ndarray  # [steps]
    terminated: bool
    loop: Loop | None  # one that it stays in, and that the shaping pays for


def trace(dynamics: Dynamics, moves: Moves, exact: bool, term: Term | None, coef: float) -> Path:
    fields = dynamics.fields(np.vstack([moves.before, moves.after[-1:]]))
    loop, terminated = None, bool(moves.terminated[-1])
    if term is not None and not terminated and (lap := _lap(dynamics, fields, exact)):
        earns = coef * dynamics.shaping(term, moves)[0][lap[0] : sum(lap)].sum()
        loop = Loop(*lap, float(earns)) if earns > 0 else None
    return Path(fields, moves.action, terminated, loop)


def _lap(dynamics: Dynamics, fields: dict[str, np.ndarray], exact: bool) -> tuple[int, int] | None:
    """The shortest way back to the last state, and where the path first takes it."""
    points = np.stack([*fields.values()], axis=1).astype(float)
    for name in dynamics.task.periodic:
        low, high = getattr(dynamics.task.state_ranges, name)
        axis = list(fields).index(name)
        points[:, axis] = (points[:, axis] - points[-1, axis] + (high - low) / 2) % (high - low)
    points /= np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    away = np.abs(points - points[-1]).max(axis=1)[::-1]
    nearest = (away[1:-1] <= away[2:]) & ((away[1:-1] < away[:-2]) | (away[1:-1] == 0))
    back = np.flatnonzero(nearest & (away[1:-1] <= (0 if exact else NEAR)))
    if not len(back):
        return None
    steps = int(back[0]) + 1
    if not exact or dynamics.random:
        return len(points) - 1 - steps, steps
    return int((points[steps:] == points[:-steps]).all(axis=1).argmax()), steps
