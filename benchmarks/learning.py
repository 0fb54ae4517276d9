"""How well the defaults learn, on seeds from 0. They were tuned on seeds from 1,000."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import jaxdqn
from benchmarks.common import OUT, Row, save, show, sweep, timing
from jaxdqn.analysis.stats import iqm

# name: (settings, the same task in Gymnasium)
STUDIES: dict[str, tuple[dict[str, Any], str | None]] = {
    "mountain_car": ({"env": "mountain_car", "seeds": 64}, "MountainCar-v0"),
    "mountain_car, 4,096 envs": ({"env": "mountain_car", "num_envs": 4096, "seeds": 4}, None),
    "pendulum": ({"env": "pendulum", "seeds": 64}, None),
    "CartPole-v1": ({"env": "CartPole-v1", "seeds": 16}, "CartPole-v1"),
    "Acrobot-v1": ({"env": "Acrobot-v1", "seeds": 16}, "Acrobot-v1"),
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


def study(name: str, changes: dict[str, Any] | None = None, episodes: int = 100) -> Row:
    settings, theirs = STUDIES[name]
    with sweep(settings | (changes or {})) as (out, _):
        results = jaxdqn.load(out)
        kept = results.runs()["kept_return"]
        row = {"task": name, "seeds": len(kept), "kept_return IQM": f"{iqm(kept):.2f}"}
        row |= {
            "worst seed": f"{kept.min():.1f}",
            "wall s a run": timing(out)["train_s"] / len(kept),
        }
        if theirs and episodes:
            played = [
                gymnasium_return(theirs, results.policy(n), episodes, n) for n in range(len(kept))
            ]
            row["IQM in Gymnasium"] = f"{iqm(np.array(played)):.2f}"
    return row


if __name__ == "__main__":
    rows = [study(name) for name in STUDIES]
    show("learning", rows)
    save(OUT / "learning.json", {"learning": rows})
