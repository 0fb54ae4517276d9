"""Results folders whose curves are made up, so that the answer is known."""

import numpy as np

from jaxdqn import Config, Results
from jaxdqn.settings.measures import CURVE_COLUMNS
from jaxdqn.settings.schedule import Schedule
from jaxdqn.settings.study import resolve
from jaxdqn.store import files
from jaxdqn.store.manifest import Manifest
from tests.helpers import declaring


def flat(s, steps):
    return np.full(len(steps), -10.0)


def made_up_results(folder, curve=flat, diverges=lambda s, seed: False, recorded=True, **settings):
    """With the returns `curve(settings, steps)`, plus a little that depends on the seed."""
    defaults = {"env": "toy", "seeds": 8, "steps": None if "num_envs" in settings else 33_600}
    study = resolve(Config(**defaults | settings), declaring({"signal": "speed"}))
    cases, count = study.combinations, len(study.seeds)
    tasks, blocks = [{"optimal_return": None}] * len(cases), []
    for i, s in enumerate(cases):
        steps, seeds = np.array(Schedule.of(s).eval_steps), np.arange(count)
        returns = curve(s, steps) * (1 + 0.01 * seeds[:, None])
        bad = np.array([diverges(s, seed) for seed in seeds])
        part = {
            "run": i * count + seeds,
            "curve": np.repeat(returns[..., None], len(CURVE_COLUMNS), 2).astype("f"),
            "test_returns": np.column_stack([returns.max(1), returns[:, -1]]).astype("f"),
            "diverged": bad,
        }
        if recorded:
            part |= {"diverged_at": np.where(bad, 1, -1), "diverged_why": np.where(bad, 2, -1)}
        files.write_arrays(folder / "parts" / f"{i * count:07}.npz", part)
        blocks.append([i, 0, count])
    Manifest("", cases, tasks, study.axes, study.baseline, blocks, {}, {}, "").write(folder)
    return Results(folder)
