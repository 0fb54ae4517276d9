"""Wall time from the command until some seeds have each had an evaluation at a score.

The recipes in recipes.toml were chosen on seeds from 1,000, except Stable-Baselines3's, which is
RL Zoo's. Nobody has a compilation cache or writes a report.
"""

import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import jaxdqn
from benchmarks import peers
from benchmarks.common import ROOT, Row, sweep, timing
from benchmarks.throughput import CPU_FLAGS
from jaxdqn.running.machine import cores

EVALS, EPISODES = 20, 16
SB3_SEEDS, SB3_STEPS = 4, 120_000
# task: (score, seeds)
GOALS = {
    "MountainCar-v0": (-110, 16),
    "CartPole-v1": (475, 16),
    "Acrobot-v1": (-100, 16),
    "Breakout-MinAtar": (28, 4),
}


def _row(seeds: int, solved: int, wall_s: float, train_s: float, wanted: int) -> Row:
    """Where some seeds fail, or fewer were run, training is scaled to `wanted` solved ones."""
    scaled = wall_s - train_s + train_s * wanted / solved if solved else None
    return {"solved": f"{solved} of {seeds}", "wall s": wall_s, "training s": train_s, "s": scaled}


def ours(task: str, recipe: dict[str, Any], first_seed: int = 0) -> Row:
    score, seeds = GOALS[task]
    settings = {"env": task, "seeds": seeds, "first_seed": first_seed, "solved_at": score}
    settings |= {"evals": EVALS, "eval_episodes": EPISODES, "test_episodes": 1, "report": False}
    with sweep(settings | recipe, {"JAX_ENABLE_COMPILATION_CACHE": "false"}) as (out, done):
        solved = int(np.isfinite(jaxdqn.load(out).runs()["steps_to_solve"]).sum())
        return _row(seeds, solved, done.wall_s, timing(out)["train_s"], seeds)


def rejax(task: str, algorithm: str, recipe: dict[str, Any], first_seed: int = 0) -> Row:
    (score, seeds), config = GOALS[task], recipe | {"env": task}
    config["eval_freq"] = config["total_timesteps"] // EVALS
    job = {"runs": seeds, "cores": cores(), "arrangement": "pmap", "repeats": 1, "seed": first_seed}
    job |= {"algorithm": algorithm, "hidden": config.pop("hidden"), "eval_episodes": EPISODES}
    report = peers.run("rejax", job | {"config": config}, {"XLA_FLAGS": CPU_FLAGS})
    solved = sum(best >= score for best in report["best"])
    return _row(seeds, solved, report["wall_s"], report["train_s"][0], seeds)


def solving(quick: bool, with_peers: bool) -> list[Row]:
    recipes = tomllib.loads((ROOT / "benchmarks" / "recipes.toml").read_text("utf-8"))
    rows = []
    for task in list(GOALS)[: 1 if quick else None]:
        rows.append({"task": task, "trainer": "jaxdqn"} | ours(task, recipes[task].pop("jaxdqn")))
        for name, recipe in recipes[task].items() if with_peers else ():
            rows.append({"task": task, "trainer": f"rejax {name}"} | rejax(task, name, recipe))
    return rows


def stable_baselines(quick: bool, with_peers: bool) -> list[Row]:
    """MountainCar, with a process for each seed, which stops once it has solved the task."""
    if quick or not with_peers:
        return []
    score, wanted = GOALS["MountainCar-v0"]
    job = {"steps": SB3_STEPS, "solved_at": score}
    peers.run("sb3", job | {"seed": 0, "steps": 20})  # installs it, outside the timing
    started = time.perf_counter()
    with ThreadPoolExecutor(cores()) as pool:
        reports = list(pool.map(lambda n: peers.run("sb3", job | {"seed": n}), range(SB3_SEEDS)))
    solved, spent = sum(r["best"] >= score for r in reports), sum(r["wall_s"] for r in reports)
    # A core that ends early would take the next seed, so its idle time is not charged.
    busy = min(spent / cores(), time.perf_counter() - started)
    return [_row(SB3_SEEDS, solved, busy, busy, wanted)]
