"""Wall time from the command to a solved MountainCar: an evaluation at -110 or better.

Every recipe was chosen on seeds from 1,000, except Stable-Baselines3's, which is RL Zoo's.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import jaxdqn
from benchmarks import peers
from benchmarks.common import PLAIN, Row, sweep, timing
from benchmarks.throughput import CPU_FLAGS
from jaxdqn.running.machine import cores

SOLVED_AT = -110.0
EVALS, EPISODES = 20, 16
OURS = PLAIN | {"env": "mountain_car", "steps": 40_000, "num_envs": 16, "hidden": "32x32"}
OURS |= {"lr": 0.02, "batch_size": 128, "n_step": 6, "cut_returns": False, "target_period": 50}
OURS |= {"hold": 30, "eps_fraction": 0.3}
OURS |= {"evals": EVALS, "eval_episodes": EPISODES, "test_episodes": 512}
REJAX = {
    "env": "MountainCar-v0",
    "num_envs": 16,
    "buffer_size": 64_000,
    "fill_buffer": 1000,
    "batch_size": 128,
    "learning_rate": 4e-3,
    "gamma": 0.99,
    "exploration_fraction": 0.2,
    "normalize_observations": True,
    "ddqn": False,
}
# Of nine recipes, the one that solved most seeds, and the one with the least time for each solved.
# name: (layers, steps, steps between target syncs)
REJAX_RECIPES = {"surest": ([64, 64], 320_000, 1600), "cheapest": ([32, 32], 160_000, 320)}
SB3_SEEDS, SB3_STEPS = 4, 120_000


def _row(name: str, seeds: int, solved: int, wall_s: float, train_s: float, wanted: int) -> Row:
    """Where some seeds fail, or fewer were run, training is scaled to `wanted` solved ones."""
    scaled = wall_s - train_s + train_s * wanted / solved if solved else None
    row = {"trainer": name, "seeds": seeds, "solved": solved, "wall s": wall_s}
    return row | {"training s": train_s, "N": wanted, "s to solve N seeds": scaled}


def _ours(seeds: int) -> Row:
    # With an empty compilation cache, as the peers have none.
    with sweep(OURS | {"seeds": seeds}, {"JAX_ENABLE_COMPILATION_CACHE": "false"}) as (out, done):
        solved = int(np.isfinite(jaxdqn.load(out).runs()["steps_to_solve"]).sum())
        return _row("jaxdqn", seeds, solved, done.wall_s, timing(out)["train_s"], seeds)


def _rejax(recipe: str, seeds: int) -> Row:
    hidden, steps, sync = REJAX_RECIPES[recipe]
    lengths = {"total_timesteps": steps, "eval_freq": steps // EVALS, "target_update_freq": sync}
    job: dict[str, Any] = {"runs": seeds, "cores": cores(), "arrangement": "pmap", "repeats": 1}
    job |= {"hidden": hidden, "eval_episodes": EPISODES, "config": REJAX | lengths}
    report = peers.run("rejax", job, {"XLA_FLAGS": CPU_FLAGS})
    solved = sum(best >= SOLVED_AT for best in report["best"])
    return _row(f"rejax, {recipe}", seeds, solved, report["wall_s"], report["train_s"][0], seeds)


def _sb3() -> list[Row]:
    """A process for each seed, which stops once it has solved the task."""
    job = {"steps": SB3_STEPS, "solved_at": SOLVED_AT}
    peers.run("sb3", job | {"seed": 0, "steps": 20})  # installs it, outside the timing
    started = time.perf_counter()
    with ThreadPoolExecutor(cores()) as pool:
        reports = list(pool.map(lambda n: peers.run("sb3", job | {"seed": n}), range(SB3_SEEDS)))
    solved, spent = sum(r["best"] >= SOLVED_AT for r in reports), sum(r["wall_s"] for r in reports)
    # A core that ends early would take the next seed, so its idle time is not charged.
    busy = min(spent / cores(), time.perf_counter() - started)
    name = "Stable-Baselines3"
    return [
        _row(f"{name}, on one core", SB3_SEEDS, solved, spent, spent, 1),
        _row(name, SB3_SEEDS, solved, busy, busy, 64),
    ]


def solving(quick: bool, with_peers: bool) -> list[Row]:
    rows = []
    for seeds in (1,) if quick else (1, 64):
        rows.append(_ours(seeds))
        rows += [_rejax(recipe, seeds) for recipe in REJAX_RECIPES if with_peers]
    return rows + (_sb3() if with_peers and not quick else [])
