"""How well the defaults learn, on seeds from 0. They were tuned on seeds from 1,000."""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy.linalg import solve_discrete_are

import jaxdqn
from benchmarks.common import OUT, ROOT, Row, save, show, sweep, timing
from benchmarks.tasks import Regulator
from jaxdqn.analysis.stats import iqm
from jaxdqn.running.machine import cores


class Entry(NamedTuple):
    settings: dict[str, Any]
    best: Any = None  # a number, or how to find it: "audit" or "lqr"
    baseline: str = ""  # a published score


def _task(env: str, best: Any = None, baseline: str = "", **settings: Any) -> Entry:
    return Entry({"env": env} | settings, best, baseline)


OWN = str(ROOT / "benchmarks" / "tasks.py")
SUITE = {
    "mountain_car": _task("mountain_car", -97.66, "RL Zoo's DQN −100.85"),
    "mountain_car, untuned": _task("mountain_car", -97.66, tuned=False),
    "pendulum": _task("pendulum", 1184.58),
    "CartPole-v1": _task("CartPole-v1", 500),
    "Acrobot-v1": _task("Acrobot-v1", None, "RL Zoo's DQN −76.6"),
    "Acrobot-v1, untuned": _task("Acrobot-v1", tuned=False),
    "FrozenLake-misc": _task("FrozenLake-misc", 0.74),
    "DeepSea-bsuite": _task("DeepSea-bsuite", 0.99, "gymnax's baselines 0"),
    "Catch-bsuite": _task("Catch-bsuite", 1),
    "FourRooms-misc": _task("FourRooms-misc", 1),
    "DiscountingChain-bsuite": _task("DiscountingChain-bsuite", 1.1),
    "Pendulum-v1": _task("Pendulum-v1", None, "gymnax quotes −130"),
    "MountainCarContinuous-v0": _task("MountainCarContinuous-v0", None, "gymnax's baselines 92"),
    "Taxi-v4": _task("Taxi-v4", 7.93),
    # Nothing was tuned on the next five.
    "CliffWalking-v1": _task("CliffWalking-v1", -13),
    "Regulator": _task(f"{OWN}:Regulator", "lqr"),
    **{name: _task(f"{OWN}:{name}", "audit") for name in ("Shop", "River", "Nim")},
    "pendulum, pixels": _task("pendulum", 1184.58, observation="pixels", seeds=4),
    **{
        f"{game}-MinAtar": _task(f"{game}-MinAtar", None, f"gymnax's PPO {score}", seeds=4)
        for game, score in {
            "Breakout": 28,
            "SpaceInvaders": 131,
            "Asterix": 15,
            "Freeway": 58,
        }.items()
    },
}


def gymnasium_return(
    name: str, policy: Callable[[Any], Any], episodes: int, seed: int = 0
) -> float:
    """The mean return of `policy` in Gymnasium's own environment."""
    envs = [gymnasium.make(name, disable_env_checker=True) for _ in range(episodes)]
    running = [(env, env.reset(seed=seed * episodes + i)[0]) for i, env in enumerate(envs)]
    total = 0.0
    while running:
        actions = policy(np.array([obs for _, obs in running])).tolist()
        steps = [(env, *env.step(a)) for (env, _), a in zip(running, actions, strict=True)]
        total += sum(step[2] for step in steps)
        running = [(env, obs) for env, obs, _, ended, cut, _ in steps if not (ended or cut)]
    return total / episodes


def regulator_by_lqr(episodes: int = 20_000) -> float:
    """The return of the linear-quadratic controller, with its force rounded to the nine levels."""
    a, b = np.array([[1, 0.1], [0, 1]]), np.array([[0.01], [0.1]])
    cost = solve_discrete_are(a, b, np.diag([1.0, 0]), [[0.02]])
    gain = np.linalg.solve(0.02 + b.T @ cost @ b, b.T @ cost @ a)[0]
    random, total = np.random.default_rng(0), 0.0
    state = np.stack([random.uniform(-1, 1, episodes), np.zeros(episodes)])
    for _ in range(Regulator.Params().max_steps):
        force = np.clip(np.round(-2 * gain @ state) / 2, -2, 2)
        total -= np.mean(state[0] ** 2 + 0.02 * force**2)
        state = a @ state + b * (force + 0.2 * random.normal(size=episodes))
    return total


def best_known(entry: Entry) -> float | None:
    if entry.best == "audit":
        with tempfile.TemporaryDirectory() as out:
            found = jaxdqn.run_audit(env=entry.settings["env"], out=out, quiet=True)
        return float(found.table["optimal_return"][0])
    return regulator_by_lqr() if entry.best == "lqr" else entry.best


def study(name: str, changes: dict[str, Any] | None = None) -> Row:
    entry = SUITE[name]
    settings = {"seeds": 16, "report": False} | entry.settings | (changes or {})
    with sweep(settings) as (out, _):
        runs = jaxdqn.load(out).runs()
        kept, seconds = runs["kept_return"], timing(out)["train_s"]
    return {
        "task": name,
        "kept": f"{iqm(kept):.5g}",
        "last": f"{iqm(runs['final_return']):.5g}",
        "worst seed": f"{kept.min():.5g}",
        "best known": best_known(entry),
        "baseline": entry.baseline,
        "core-s a run": seconds * min(cores(), len(kept)) / len(kept),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITE, default=list(SUITE), metavar="TASK")
    rows = []
    for name in parser.parse_args().only:
        rows.append(study(name))
        print(*rows[-1].values(), sep=" | ", flush=True)
        save(OUT / "learning.json", {name: rows[-1]})
    show("learning", rows)


if __name__ == "__main__":
    main()
