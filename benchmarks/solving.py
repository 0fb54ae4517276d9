"""Wall time from the command to a solved MountainCar: an evaluation at -110 or better."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import jaxdqn
from benchmarks import peers
from benchmarks.common import Row, sweep
from benchmarks.throughput import CPU_FLAGS
from jaxdqn.host.machine import cores

SOLVED_AT = -110.0
EVALS, EPISODES = 20, 16
# For each, short settings that solved every tuning seed.
OURS = {"env": "mountain_car", "steps": 64_000, "lr": 0.01, "n_step": 6, "target_period": 50}
OURS |= {"eps_fraction": 0.3, "evals": EVALS, "eval_episodes": EPISODES}
REJAX_STEPS = 320_000
REJAX = {
    "env": "MountainCar-v0",
    "total_timesteps": REJAX_STEPS,
    "eval_freq": REJAX_STEPS // EVALS,
    "num_envs": 16,
    "buffer_size": 64_000,
    "fill_buffer": 1000,
    "batch_size": 128,
    "target_update_freq": 1600,
    "learning_rate": 4e-3,
    "gamma": 0.99,
    "exploration_fraction": 0.2,
    "normalize_observations": True,
    "ddqn": False,
}
REJAX_HIDDEN = [64, 64]
SB3_SEEDS, SB3_STEPS = 4, 120_000


def _row(name: str, seeds: int, solved: int, wall_s: float, wanted: int) -> Row:
    """Where some seeds fail, or fewer were run, the time is scaled to `wanted` solved ones."""
    row = {"trainer": name, "seeds": seeds, "solved": solved, "wall s": wall_s}
    return row | {"wanted": wanted, "s for those": wall_s * wanted / solved if solved else None}


def solving(quick: bool, with_peers: bool) -> list[Row]:
    rows = []
    for seeds in (1,) if quick else (1, 64):
        # With an empty compilation cache, as the peers have none.
        with sweep(OURS | {"seeds": seeds}, {"JAX_ENABLE_COMPILATION_CACHE": "false"}) as (
            out,
            done,
        ):
            solved = int(np.isfinite(jaxdqn.load(out).runs()["steps_to_solve"]).sum())
        rows.append(_row("jaxdqn", seeds, solved, done.wall_s, seeds))
        if with_peers:
            job = {"runs": seeds, "cores": cores(), "arrangement": "pmap", "repeats": 1}
            job |= {"hidden": REJAX_HIDDEN, "eval_episodes": EPISODES, "config": REJAX}
            report = peers.run("rejax", job, {"XLA_FLAGS": CPU_FLAGS})
            solved = sum(best >= SOLVED_AT for best in report["best"])
            rows.append(_row("rejax", seeds, solved, report["wall_s"], seeds))
    if with_peers and not quick:
        job = {"steps": SB3_STEPS, "solved_at": SOLVED_AT}
        peers.run("sb3", job | {"seed": 0, "steps": 20})  # installs it, outside the timing
        started = time.perf_counter()
        with ThreadPoolExecutor(cores()) as pool:
            reports = list(
                pool.map(lambda n: peers.run("sb3", job | {"seed": n}), range(SB3_SEEDS))
            )
        solved = [report["best"] >= SOLVED_AT for report in reports]
        rows.append(_row("Stable-Baselines3", 1, solved[0], reports[0]["wall_s"], 1))
        # A core that ends early would take the next seed, so its idle time is not charged.
        busy = min(sum(r["wall_s"] for r in reports) / cores(), time.perf_counter() - started)
        rows.append(_row("Stable-Baselines3", SB3_SEEDS, sum(solved), busy, 64))
    return rows
