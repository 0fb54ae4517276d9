"""What several test files share."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np

import jaxdqn
from jaxdqn.agent import scales

ROOT = Path(__file__).parents[1]
PROBES = str(ROOT / "tests" / "data" / "probes.py")

# One small shape for many tests, so that they share a compiled program through the cache.
TINY = {"steps": 3200, "evals": 4, "eval_episodes": 4, "test_episodes": 8, "buffer_size": 1600}


def flags(**settings):
    words = []
    for name, value in settings.items():
        values = value if isinstance(value, list) else [value]
        words += ["--" + name.replace("_", "-"), *map(str, values)]
    return words


def start(module, *words, cwd=None, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", f"jaxdqn.{module}", *map(str, words)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        **options,
    )


def command(module, *words, **options):
    process = start(module, *words, **options)
    out, err = process.communicate(timeout=600)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def sweep(out, report=False, **settings):
    """A tiny sweep. Drawing the report would take most of its time, so it is left out unasked."""
    settings = {"env": "mountain_car", "seeds": 2, "quiet": True} | TINY | settings
    return jaxdqn.run(out=out, report=report, **settings)


def trained(trainer, seed=0, hyper=None):
    """The state at the end of one run."""
    hyper = hyper or trainer.hyper

    def whole(key, hyper):
        return trainer.advance(trainer.init(key, hyper), hyper, trainer.schedule.rounds)

    return jax.jit(whole)(jax.random.key(seed), hyper)


def weights_of(trainer, params):
    """Flat `params`, ready to be applied with the scales that a run starts with."""
    network = trainer.problem.network
    return network.weights(params, scales.first(network.encoding, trainer.hyper.reward_scale))


def tree_order(capacity):
    """The order in which a sum tree counts its slots: by their bits, reversed."""
    return np.array(sorted(range(capacity), key=lambda slot: f"{slot:032b}"[::-1]))


def declaring(defaults):
    """An inspector that loads no code: every env declares `defaults`."""
    return SimpleNamespace(
        objects={},
        declared=lambda env: defaults,
        keywords=lambda settings: [],
        kinds=lambda settings: [],
        keeps_threshold=lambda settings: True,
        adapted=lambda settings: {"time_limit": "truncates"},
    )


def by_identity(results):
    """Everything stored of each run, keyed by what the run is and not by its number."""
    found = {}
    for c in results.combinations:
        for i, (run, seed) in enumerate(zip(c.runs, c.seeds, strict=True)):
            networks = [results.stored(run, name).params for name in ("kept", "final", 0)]
            found[c.settings.identity, seed] = [
                c.curves[i],
                c.measured["kept_return"][i],
                *networks,
            ]
    return found


def assert_same_runs(a, b):
    """Bit for bit on CPU.

    A GPU may sum in another order, and an action can turn on that. There a run's first evaluation
    must agree, and its weights stay far closer than those of another seed, which are 1.4 apart.
    """
    a, b = by_identity(a), by_identity(b)
    assert a and a.keys() == b.keys()
    if jax.default_backend() == "cpu":
        np.testing.assert_equal(a, b)
    gaps = [np.linalg.norm(a[key][3] - b[key][3]) / np.linalg.norm(a[key][3]) for key in a]
    assert np.nanmax(gaps) < 0.5 and np.nanmedian(gaps) < 0.05
    for key in a:
        np.testing.assert_allclose(a[key][0][0, 1:4], b[key][0][0, 1:4], rtol=0.05, atol=1e-4)
