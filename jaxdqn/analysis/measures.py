"""What is read from learning curves, and how two combinations are set side by side."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxdqn.analysis import stats
from jaxdqn.settings.combination import Settings

# Settings that change how a run is measured, and not how it trains.
MEASURING = ("evals", "eval_episodes", "test_episodes", "snapshots", "solved_at")

RISING_SEEDS = 3
RISING_SHARE = 0.05  # of the curve's range; a smaller rise is not worth a warning
RISING_ALPHA = 0.01


class Combination(NamedTuple):
    """The finished runs of one combination, by seed."""

    number: int
    label: str
    settings: Settings
    runs: np.ndarray  # [seeds]
    seeds: np.ndarray
    diverged: np.ndarray
    diverged_at: np.ndarray  # the env step at which it was seen; NaN if none is recorded
    diverged_why: np.ndarray  # text, or None
    steps: np.ndarray  # [evals]
    curves: np.ndarray  # [seeds, evals, CURVE_COLUMNS]
    auc_steps: int | None  # the last step that `auc` covers
    measured: dict[str, np.ndarray]  # NaN where a run diverged, or never solved the task

    @property
    def returns(self) -> np.ndarray:
        return self.curves[..., 0].astype(float)

    @property
    def counts(self) -> dict[str, Any]:
        solved = int(np.isfinite(self.measured["steps_to_solve"]).sum())
        return {
            "seeds": len(self.seeds),
            "solved": None if self.settings.solved_at is None else solved,
            "diverged": int(self.diverged.sum()),
        }

    @property
    def divergence(self) -> str:
        """How many runs diverged, in words; empty if none did."""
        count, total = int(self.diverged.sum()), len(self.seeds)
        return f"diverged in {count:,} of {total:,} run{'s' * (total > 1)}" if count else ""

    def own(self, measure: str) -> np.ndarray:
        """By seed, with an `auc` over this combination's own evaluations."""
        own = self.returns.mean(axis=1) if measure == "auc" else self.measured[measure]
        return np.where(self.diverged, np.nan, own)

    def counted(self, measure: str) -> np.ndarray:
        """What statistics use: the sound runs, an unsolved one counting as all its steps."""
        values = self.measured[measure][~self.diverged]
        if measure == "steps_to_solve" and self.settings.solved_at is not None:
            return np.where(np.isnan(values), self.steps[-1], values)
        return values


def common_steps(schedules: Iterable[np.ndarray]) -> np.ndarray:
    """The evaluation steps of the most coarsely evaluated run, within the shortest run."""
    every = list(schedules)
    end = min(steps[-1] for steps in every)
    coarsest = max(every, key=lambda steps: (steps[0], -(steps <= end).sum()))
    return coarsest[coarsest <= end]


def auc(returns: np.ndarray, steps: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The mean of curves [seeds, steps] at the steps `at`, read in three ways: [3, seeds].

    Between two evaluations the readings are the interpolated value, the one before and the one
    after. They are NaN if `at` is empty.
    """
    if not len(at):
        return np.full((3, len(returns)), np.nan)
    before, after = np.searchsorted(steps, at, "right") - 1, np.searchsorted(steps, at)
    share = (at - steps[before]) / np.maximum(steps[after] - steps[before], 1)
    first, last = returns[:, before], returns[:, after]
    return np.array([first + share * (last - first), first, last]).mean(axis=2)


def still_rising(returns: np.ndarray, steps: np.ndarray) -> bool | None:
    """Whether curves [seeds, steps] climb over the last quarter of training.

    None where there are too few seeds or evaluations to tell.
    """
    late = steps >= 0.74 * steps[-1]  # a step of three quarters may have been rounded
    if late.sum() < 2 or len(returns) < RISING_SEEDS:
        return None
    time = (steps[late] - steps[late].mean()) / np.ptp(steps[late])
    rises = _gaps(returns[:, late], returns[:, -1:]) @ time / (time @ time)
    if rises.mean() <= RISING_SHARE * np.ptp(returns.mean(axis=0)):
        return False
    return stats.paired(rises, RISING_SEEDS).p_value / 2 < RISING_ALPHA


def contrast(
    c: Combination, base: Combination | None, measure: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """Differences from `base` as [readings, seeds], and the columns that go with them.

    The first reading is reported, and a verdict has to hold for all. Where there can be no test
    there are no seeds, and the columns have a `verdict` that says why.
    """
    nothing = np.empty((1, 0))
    if c.divergence or base is None:
        return nothing, {"verdict": c.divergence} if c.divergence else {}
    if base.divergence:
        return nothing, {"verdict": f"no verdict: its baseline {base.divergence}"}
    _, own, other = np.intersect1d(c.seeds, base.seeds, return_indices=True)
    columns: dict[str, Any] = {"seeds": len(own)}
    notes, alike = [], np.array_equal(c.steps, base.steps)
    differing = {name for name, _ in c.settings.identity ^ base.settings.identity}
    if measure == "auc":
        at = common_steps([c.steps, base.steps])
        if not len(at):
            return nothing, {"verdict": stats.NO_STEPS}
        a, b = (auc(x.returns, x.steps, at) for x in (c, base))
        columns["auc_steps"] = int(at[-1])
        notes += [] if alike else [f"over the first {at[-1]:,} steps"]
    else:
        # The best of more evaluations is better, even if the training is not.
        chosen_alike = differing.isdisjoint({"evals", "eval_episodes"})
        names = [measure] if chosen_alike else [measure, "final_return"]
        a, b = (np.array([x.measured[name] for name in names]) for x in (c, base))
        notes += [] if chosen_alike else ["evaluated differently, so final_return must agree"]
    readings = _gaps(a[:, own], b[:, other])
    if differing <= set(MEASURING) and not c.settings.replay_evals:
        readings, notes = np.vstack([readings, np.zeros(len(own))]), ["the same training"]
    return readings, columns | {"note": "; ".join(notes)}


def _gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a - b`, less what is only float32's rounding: a t-test finds any constant significant."""
    return np.where(np.isclose(a, b, rtol=5e-7, atol=0), 0, a - b)
