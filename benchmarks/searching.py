"""The search against Optuna's TPE wrapped round `jaxdqn.run`, with the same number of runs.

python -m benchmarks.searching [--quick]

Both winners are scored on the same fresh seeds. The search's budget includes its confirmation, and
TPE spends all of its own on trials. Each problem is compiled once before either is timed.
"""

import argparse
import tempfile
import time
from typing import Any

import numpy as np
import optuna

import jaxdqn
from benchmarks.common import ROOT, Row
from jaxdqn.analysis import stats
from jaxdqn.settings.values import open_range

SMALL = {"steps": 24_000, "evals": 10, "eval_episodes": 16, "test_episodes": 16}
SMALL |= {"buffer_size": 24_000, "quiet": True, "report": False}
FRESH = 5_000_000  # a first seed that neither method has used

# The fixed settings, and the ranges.
PROBLEMS: dict[str, tuple[Row, dict[str, str]]] = {
    "three terms": (
        {"env": "mountain_car", "shaping": f"{ROOT}/examples/three_terms.py:reward", "hold": 1},
        {f"param.{name}": "log:0.01:10" for name in ("speed", "height", "push")},
    ),
    "bonus": (
        {"env": "mountain_car", "shaping": "bonus"},
        {"coef": "log:0.1:1000", "lr": "log:1e-4:0.1"},
    ),
    "cartpole": (
        {"env": "CartPole-v1", "hidden": "32x32"},
        {"lr": "log:1e-4:0.1", "gamma": "lin:0.8:0.999"},
    ),
}


def keywords(fixed: Row, point: Row) -> Row:
    plain = {name: x for name, x in point.items() if "." not in name}
    param = {name.removeprefix("param."): x for name, x in point.items() if "." in name}
    return SMALL | fixed | plain | ({"param": param} if param else {})


def scores(fixed: Row, point: Row, first_seed: int, seeds: int) -> np.ndarray:
    """The `auc` of each run that did not diverge."""
    with tempfile.TemporaryDirectory() as out:
        results = jaxdqn.run(**keywords(fixed, point), first_seed=first_seed, seeds=seeds, out=out)
        return results.combinations[0].counted("auc")


def ours(fixed: Row, ranges: Row, first_seed: int, budget: int) -> Row:
    with tempfile.TemporaryDirectory() as out:
        settings = keywords(fixed, ranges)
        best = jaxdqn.run_search(**settings, first_seed=first_seed, budget=budget, out=out).best()
    return {name: column[0] for name, column in best.items()}


def tpe(fixed: Row, ranges: Row, first_seed: int, budget: int, seeds: int) -> Row:
    def objective(trial: Any) -> float:
        point = {}
        for name, text in ranges.items():
            log, low, high = open_range(name, text)
            point[name] = trial.suggest_float(name, low, high, log=log)
        found = scores(fixed, point, first_seed, seeds)
        return float(stats.iqm(found)) if len(found) == seeds else -np.inf

    sampler = optuna.samplers.TPESampler(seed=first_seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=budget // seeds)
    return study.best_params


def repeat(fixed: Row, ranges: Row, first_seed: int, sizes: argparse.Namespace) -> Row:
    started = time.perf_counter()
    best = ours(fixed, ranges, first_seed, sizes.budget)
    between = time.perf_counter()
    rival = tpe(fixed, ranges, first_seed, sizes.budget, sizes.tpe_seeds)
    ended = time.perf_counter()
    winner = {name: float(best[name]) for name in ranges}
    fresh, theirs = (scores(fixed, x, FRESH + first_seed, sizes.fresh) for x in (winner, rival))
    second, long_run = stats.iqm(fresh[: int(best["seeds"])]), stats.iqm(fresh)
    return {
        "search": long_run,
        "TPE": stats.iqm(theirs),
        "search s": between - started,
        "TPE s": ended - between,
        "covers 2nd": best["low"] <= second <= best["high"],
        "covers long": best["low"] <= long_run <= best["high"],
    }


def show(label: str, cells: Any) -> None:
    texts = (x if isinstance(x, str) else f"{float(x):.2f}" for x in cells)
    print(f"{label:18}" + "".join(f"{text:>12}" for text in texts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    parser.add_argument("--budget", type=int, default=120)
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--tpe-seeds", type=int, default=4, help="runs of each of TPE's trials")
    parser.add_argument("--fresh", type=int, default=48, help="seeds that score a winner")
    sizes = parser.parse_args()
    if sizes.quick:
        sizes.budget, sizes.repeats, sizes.fresh = 32, 1, 12
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    every: list[Row] = []
    for name, (fixed, ranges) in PROBLEMS.items():
        lowest = {key: open_range(key, text).low for key, text in ranges.items()}
        scores(fixed, lowest, 0, 2)
        for i in range(sizes.repeats):
            every.append(row := repeat(fixed, ranges, 1000 * i, sizes))
            if len(every) == 1:
                show("", row)
            show(f"{name} {i}", row.values())
        show(f"{name} mean", np.mean([[*x.values()] for x in every[-sizes.repeats :]], axis=0))
    total = {key: sum(float(row[key]) for row in every) for key in every[0]}
    print(
        f"The search took {total['search s'] / total['TPE s']:.2f} of TPE's time. Of {len(every)} "
        f"intervals, {total['covers long']:.0f} covered the long-run score (95% should) and "
        f"{total['covers 2nd']:.0f} a second measurement of equal size (about 85% should)."
    )


if __name__ == "__main__":
    main()
