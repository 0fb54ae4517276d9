"""Verdicts from seeds added in stages, and when a difference is too small to matter.

A comparison is looked at with 8, 16, 32, … seeds. The 5% is shared out over all comparisons and all
looks, and each look gives one interval for the difference, from which any verdict is read.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxdqn.analysis import stats
from jaxdqn.settings.study import FIRST_SEEDS

# Runs that fail now and then may not have shown yet. So equivalence waits until a failure in this
# share of runs would have, unless even one across the whole range of returns could not matter.
FAILURE_SHARE = 0.1
MARGIN_SHARE = 0.03  # of the range of returns
POWER = 0.84  # the normal quantile of 80%


class Margin(NamedTuple):
    size: float  # a difference in return up to this is too small to matter
    range: float  # of the task's returns

    @classmethod
    def of(cls, curves: list[np.ndarray], given: float | None) -> "Margin":
        """From the mean learning curves of a task's combinations.

        The range counts for no more than the best return's size, since untrained policies can be
        arbitrarily bad.
        """
        returns = np.concatenate([[], *curves])
        spread = float(np.ptp(returns)) if len(returns) else 0.0
        size = min(spread, abs(returns.max()) or spread) if len(returns) else 0.0
        return cls(float(f"{MARGIN_SHARE * size:.1g}") if given is None else given, spread)


def looks(most: int) -> list[int]:
    doubling = (FIRST_SEEDS * 2**i for i in range(most.bit_length()))
    return [n for n in doubling if n < most] + [most]


def _interval(readings: np.ndarray, alpha: float) -> tuple[float, float]:
    """One that holds the t-interval of each reading."""
    from scipy.special import stdtrit

    n = readings.shape[1]
    half = stdtrit(n - 1, 1 - alpha / 2) * readings.std(axis=1, ddof=1) / math.sqrt(n)
    return (readings.mean(axis=1) - half).min(), (readings.mean(axis=1) + half).max()


def equivalence_seeds(alpha: float) -> int:
    """With so many, the chance that `FAILURE_SHARE` gives no failure at all is under `alpha`."""
    return math.ceil(math.log(alpha) / math.log(1 - FAILURE_SHARE))


def equivalent(readings: np.ndarray, margin: Margin, alpha: float, share: float = 1) -> bool:
    """Two one-sided tests of differences [readings, seeds], each at this `share` of `alpha`."""
    if (n := readings.shape[1]) < stats.MIN_SEEDS:
        return False
    unseen = 0 if n >= equivalence_seeds(alpha) else (1 - alpha ** (1 / n)) * margin.range
    if unseen > margin.size:
        return False
    low, high = _interval(readings, 2 * alpha * share)
    return bool(max(-low, high) + unseen <= margin.size)


def seeds_needed(differences: np.ndarray, margin: Margin, alpha: float) -> float:
    """About how many would settle a comparison, if its mean and spread stayed as they are."""
    from scipy.special import ndtri

    if len(differences) < 2:
        return math.nan
    size, spread = abs(differences.mean()), differences.std(ddof=1) * (POWER - ndtri(alpha / 2))
    to_differ = (spread / size) ** 2 if size else math.inf
    to_agree = (spread / (margin.size - size)) ** 2 if margin.size > size else math.inf
    need = max(min(to_differ, max(to_agree, equivalence_seeds(alpha))) + 3, 1.25 * len(differences))
    return float(math.ceil(float(f"{need:.2g}"))) if math.isfinite(need) else math.nan


def first_verdict(readings: np.ndarray, margin: Margin, alpha: float, most: int) -> tuple[str, int]:
    """The verdict at the first look that gives one, and that look's seeds.

    Later looks get more of `alpha`, since the t-interval is surer of its tails there.
    """
    sizes = looks(most)
    for n, share in zip(sizes, np.array(sizes) / sum(sizes), strict=True):
        if not stats.MIN_SEEDS <= n <= readings.shape[1]:
            break
        if equivalent(readings[:, :n], margin, alpha, share / 2):
            return stats.EQUIVALENT, n
        low, high = _interval(readings[:, :n], alpha * share)
        if low > 0 or high < 0:
            return stats.BETTER if low > 0 else stats.WORSE, n
    return stats.UNCLEAR, readings.shape[1]


def judge(differences: list[np.ndarray], margins: list[Margin], most: int | None) -> list[dict]:
    """As `stats.judge`, with equivalence. `most` is the limit on seeds that came in stages."""
    rows: list[dict] = stats.judge(differences)
    alpha = stats.ALPHA / max(1, len(differences))
    for row, readings, margin in zip(rows, differences, margins, strict=True):
        row |= {"margin": margin.size, "seeds_needed": math.nan}
        if row["verdict"] not in (stats.BETTER, stats.WORSE, stats.UNCLEAR):
            continue
        if most:
            verdict, n = first_verdict(readings, margin, alpha, most)
            row |= stats.paired(readings[0, :n])._asdict() | {"verdict": verdict, "decided_at": n}
            row |= {"p_value": math.nan, "p_holm": math.nan}  # they assume a single look
        elif equivalent(readings, margin, alpha):
            row["verdict"] = stats.EQUIVALENT
        if row["verdict"] == stats.UNCLEAR:
            row["seeds_needed"] = seeds_needed(readings[0], margin, alpha)
    return rows
