"""How often the intervals cover the truth, and how often equal combinations get a verdict."""

import numpy as np

from jaxdqn.analysis import measures, stats

SEEDS, COMBINATIONS = 16, 20
SHAPES = ("normal", "skewed", "failures")


def draw(shape: str, *size: int, seed: int = 0) -> np.ndarray:
    """Returns of runs: normal, with a long tail of poor ones, or with a tenth failing outright."""
    random = np.random.default_rng(seed)
    normal = random.normal(size=size)
    if shape == "skewed":
        return -np.exp(normal)
    return normal - 50 * (random.random(size) < 0.1) * (shape == "failures")


def coverage(shape: str, trials: int) -> float:
    truth = stats.iqm(draw(shape, 2_000_000, seed=1))
    _, low, high = stats.iqm_interval(draw(shape, trials, SEEDS))
    return float(np.mean((low <= truth) & (truth <= high)))


def false_verdicts(shape: str, trials: int) -> float:
    """The share of sweeps in which any of 19 × 2 comparisons is called better or worse."""
    wrong = 0
    for runs in draw(shape, trials, COMBINATIONS, 2, SEEDS):
        rows = stats.judge(list((runs[1:] - runs[0]).reshape(-1, SEEDS)))
        wrong += any(row["verdict"] in (stats.BETTER, stats.WORSE) for row in rows)
    return wrong / trials


def called_rising(shape: str, trials: int, rise: float = 0, until: float = 1) -> float:
    """The share of combinations called still rising, with noise that lasts between evaluations.

    Their curves gain `rise` standard deviations of normal noise, evenly up to `until` of the run.
    """
    time = np.linspace(0, 1, 41)[1:]
    noise = draw(shape, trials, SEEDS, len(time) + 1)
    curves = (noise[..., 1:] + noise[..., :-1]) / np.sqrt(2) + rise * np.minimum(time / until, 1)
    return float(np.mean([measures.still_rising(runs, time) for runs in curves]))


if __name__ == "__main__":
    for name in SHAPES:
        covered, wrong = coverage(name, 20_000), false_verdicts(name, 4000)
        print(f"{name:9} coverage {covered:.1%}  sweeps with a false verdict {wrong:.1%}")
        flat, plateau, rising = (called_rising(name, 4000, *x) for x in [(), (10, 0.7), (10, 1)])
        print(f"{'':9} called rising: flat {flat:.1%}  plateau {plateau:.1%}  rising {rising:.1%}")
