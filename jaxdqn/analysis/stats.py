"""Statistics over seeds."""

from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
ALPHA = 0.05
MIN_SEEDS = 5

BETTER, WORSE, EQUIVALENT = "better", "worse", "equivalent"
UNCLEAR = "not distinguishable with these seeds"
TOO_FEW = f"no verdict below {MIN_SEEDS} seeds"
NO_DATA = "no verdict: a run diverged"
NO_STEPS = "no verdict: one ends before the other is first evaluated; raise --evals"


def _middle(n: int) -> slice:
    return slice(n // 4, n - n // 4)


def iqm(samples: np.ndarray) -> np.ndarray:
    """The interquartile mean over the last axis."""
    return np.sort(samples)[..., _middle(samples.shape[-1])].mean(axis=-1)


def iqm_interval(samples: np.ndarray) -> np.ndarray:
    """The IQM and its 95% percentile-bootstrap interval: [rows, seeds] -> [3, rows].

    A resample of sorted values has an IQM that is a weighted sum of them, so one matrix product
    serves all rows. The resamples are fixed, so equal data give equal intervals.
    """
    rows, n = samples.shape
    result = np.full((3, rows), np.nan)
    if n:
        result[0] = iqm(samples)
    if n < 2:
        return result
    ordered = np.sort(samples)
    for first in range(0, rows, 2048):  # in blocks both ways, to keep memory small
        block = ordered[first : first + 2048]
        random, means = np.random.default_rng(0), []
        for done in range(0, RESAMPLES, step := max(1, 2**19 // n)):
            count = min(step, RESAMPLES - done)
            picks = np.sort(random.integers(n, size=(count, n), dtype=np.int32))[:, _middle(n)]
            cells = (picks + n * np.arange(count)[:, None]).ravel()
            weights = np.bincount(cells, minlength=count * n).reshape(count, n)
            means.append(block @ weights.T.astype(float) / picks.shape[1])
        result[1:, first : first + 2048] = np.quantile(np.hstack(means), [0.025, 0.975], axis=1)
    return result


def iqm_t_interval(samples: np.ndarray) -> tuple[float, float, float]:
    """The IQM and Tukey and McLaughlin's 95% interval, which holds for few seeds too."""
    from scipy.special import stdtrit

    middle = np.sort(samples)[_middle(n := len(samples))]
    if len(middle) < 2:
        return float(middle.mean()) if n else np.nan, np.nan, np.nan
    winsorised = np.clip(samples, middle[0], middle[-1])
    error = np.sqrt(winsorised.var() * n / len(middle) / (len(middle) - 1))
    half = float(stdtrit(len(middle) - 1, 1 - ALPHA / 2) * error)
    return float(middle.mean()), float(middle.mean()) - half, float(middle.mean()) + half


class Paired(NamedTuple):
    difference: float  # the mean over seeds
    low: float  # its 95% t-interval, uncorrected
    high: float
    improved: float  # the share of seeds
    p_value: float  # two-sided; NaN with too few seeds


def paired(differences: np.ndarray, least: int = MIN_SEEDS) -> Paired:
    """The paired t-test of seed-by-seed differences."""
    from scipy.special import stdtr, stdtrit  # scipy.stats takes a second longer to import

    n = len(differences)
    if n == 0 or np.isnan(differences).any():
        return Paired(*[np.nan] * 5)
    mean, improved = float(differences.mean()), float((differences > 0).mean())
    if n == 1:
        return Paired(mean, np.nan, np.nan, improved, np.nan)
    error = float(differences.std(ddof=1)) / np.sqrt(n)
    margin = float(stdtrit(n - 1, 1 - ALPHA / 2) * error)
    p_value = float(2 * stdtr(n - 1, -abs(mean) / error) if error else mean == 0)
    return Paired(mean, mean - margin, mean + margin, improved, p_value if n >= least else np.nan)


def _agreed(readings: np.ndarray) -> Paired:
    """The test of the first reading, with the p-value of the least convincing one."""
    first, *others = map(paired, np.atleast_2d(readings))
    p_values = [t.p_value if t.difference * first.difference > 0 else 1.0 for t in others]
    return first._replace(p_value=float(np.max([first.p_value, *p_values])))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values. NaN stays NaN, and is not counted as a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    steps = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(steps), 1)
    return adjusted


def judge(differences: list[np.ndarray]) -> list[dict[str, float | str]]:
    """A test and a verdict for each comparison, corrected over all of them. More is better.

    A comparison is [seeds], or [readings, seeds] if a verdict must hold for each of several.
    """
    tests = [_agreed(d) for d in differences]
    rows: list[dict[str, float | str]] = []
    for d, test, p in zip(
        differences, tests, holm(np.array([t.p_value for t in tests])), strict=True
    ):
        if np.isnan(p):
            verdict = TOO_FEW if d.shape[-1] < MIN_SEEDS else NO_DATA
        else:
            verdict = UNCLEAR if p >= ALPHA else BETTER if test.difference > 0 else WORSE
        rows.append(test._asdict() | {"p_holm": float(p), "verdict": verdict})
    return rows
