"""How often the intervals cover the truth, and how often a verdict is false.

With the word `auto`, the same for seeds that come in stages, and how many runs those take.
"""

import sys

import numpy as np

from jaxdqn.analysis import measures, sequential, stats

SEEDS, COMBINATIONS = 16, 20
SHAPES = ("normal", "skewed", "failures")
MARGIN, MOST = sequential.Margin(1.5, 50.0), 128  # the defaults, where a failure costs the range
AT_MARGIN = 1.001 * MARGIN.size * np.array([1, -1] * 3)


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


def mixed(arms: int) -> np.ndarray:
    """One effect of 0, and others of either sign from half a margin to 16 margins."""
    sizes = MARGIN.size * np.geomspace(0.5, 16, arms - 1)
    return np.append(0, sizes * (-1) ** np.arange(arms - 1))


def studies(
    shape: str, effects: np.ndarray, trials: int, fails: float = 0, seeds: int = MOST
) -> np.ndarray:
    """Differences from a shared baseline with the means `effects`: [trials, arms, measures, seeds].

    A share `fails` of runs also fails in each arm, on both measures, and never in the baseline.
    """
    runs = draw(shape, trials, len(effects) + 1, 2, seeds)
    failed = np.random.default_rng(1).random((trials, len(effects), 1, seeds)) < fails
    return runs[:, 1:] - runs[:, :1] + effects[:, None, None] - MARGIN.range * (failed - fails)


def _outcome(verdicts: list, effects: np.ndarray) -> tuple[float, float]:
    """The share of studies with any false verdict, and of comparisons with a true one."""
    said, truth = np.reshape(verdicts, (-1, len(effects), 2)), effects[:, None]
    true = (said == stats.BETTER) & (truth > 0) | (said == stats.WORSE) & (truth < 0)
    true |= (said == stats.EQUIVALENT) & (abs(truth) <= MARGIN.size)
    return float((~true & (said != stats.UNCLEAR)).any(axis=(1, 2)).mean()), float(true.mean())


def staged(differences: np.ndarray, effects: np.ndarray) -> tuple[float, float, float]:
    """As `_outcome` for `--seeds auto`, and the mean number of runs in a study."""
    alpha = stats.ALPHA / (2 * len(effects))
    verdicts, used = zip(
        *(
            sequential.first_verdict(d, MARGIN, alpha, MOST)
            for d in differences.reshape(-1, 1, MOST)
        ),
        strict=True,
    )
    seeds = np.reshape(used, differences.shape[:3]).max(axis=2)
    runs = seeds.sum(axis=1) + seeds.max(axis=1)  # the baseline goes as far as any arm
    return *_outcome(list(verdicts), effects), float(runs.mean())


def fixed_runs(differences: np.ndarray, effects: np.ndarray, power: float) -> int:
    """The runs of the smallest fixed design that gives as many true verdicts."""
    low, high, margins = stats.MIN_SEEDS, MOST, [MARGIN] * 2 * len(effects)
    while low < high:
        n = (low + high) // 2
        rows = [
            sequential.judge(list(d.reshape(-1, 1, n)), margins, None) for d in differences[..., :n]
        ]
        enough = _outcome([x["verdict"] for own in rows for x in own], effects)[1] >= power
        low, high = (low, n) if enough else (n + 1, high)
    return low * (len(effects) + 1)


def print_staged(trials: int = 500) -> None:
    def false(shape: str, effects: np.ndarray, fails: float = 0) -> str:
        return f"{staged(studies(shape, effects, trials, fails), effects)[0]:.1%}"

    for shape in SHAPES:
        print(f"{shape:9} all equal {false(shape, np.zeros(6))}", end="  ")
        print(f"at the margin {false(shape, AT_MARGIN)}  mixed {false(shape, mixed(6))}")
        for effects in (mixed(6), mixed(19)):
            differences = studies(shape, effects, trials // 10)
            _, power, runs = staged(differences, effects)
            fixed = fixed_runs(differences, effects, power)
            print(f"{'':9} {len(effects) + 1} combinations: {power:.0%} settled", end=" ")
            print(f"in {runs:.0f} runs, fixed {fixed} ({runs / fixed:.0%})")
    for fails in (0.2, 0.1, 0.05):
        effects = np.full(6, -fails * MARGIN.range)
        print(f"{fails:.0%} fail, but none of the baseline: {false('normal', effects, fails)}")
    print(f"10% fail, and the others make up for it: {false('normal', np.zeros(6), 0.1)}")


if __name__ == "__main__" and sys.argv[1:] == ["auto"]:
    print_staged()
elif __name__ == "__main__":
    for name in SHAPES:
        covered, wrong = coverage(name, 20_000), false_verdicts(name, 4000)
        print(f"{name:9} coverage {covered:.1%}  sweeps with a false verdict {wrong:.1%}")
        flat, plateau, rising = (called_rising(name, 4000, *x) for x in [(), (10, 0.7), (10, 1)])
        print(f"{'':9} called rising: flat {flat:.1%}  plateau {plateau:.1%}  rising {rising:.1%}")
