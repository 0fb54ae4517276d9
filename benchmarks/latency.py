"""How long users wait: start-up, compilation, the audit, the report, loading, a policy's call."""

import json
import subprocess
import tempfile
import timeit
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import jaxdqn
from benchmarks.common import ROOT, Row, flags, python, sweep, timing
from benchmarks.throughput import workload
from jaxdqn.fast.xla import TILE_FLAG

LOAD = """
import sys, time
started = time.perf_counter()
import jaxdqn
jaxdqn.load(sys.argv[1]).policy(0)
print(time.perf_counter() - started)
"""
API = """
import json, sys, jaxdqn
jaxdqn.run(**json.loads(sys.argv[1]))
"""
RELEASED = "b0ce538"
SHORT = {"steps": 8000, "evals": 1}
WAITS = {"mountain_car": {}, "pendulum": {}, "Breakout-MinAtar": SHORT, "Freeway-MinAtar": SHORT}
START_JAX = "import jax; jax.numpy.zeros(1).block_until_ready()"
# A shape and a task that nothing was tuned on.
UNTUNED = {
    "env": "FourRooms-misc",
    "hidden": "40x20",
    "num_envs": 6,
    "batch_size": 90,
    "steps": 60_000,
}


def reading(folder: Path, study: str) -> list[Row]:
    return [
        {"what": f"report of {study}", "s": python("-m", "jaxdqn.report", folder).wall_s},
        {
            "what": f"import, load and one policy of {study}",
            "s": float(python("-c", LOAD, folder).stdout),
        },
    ]


def latency(quick: bool, with_peers: bool) -> list[Row]:
    rows = [
        {"what": "--help", "s": min(python("-m", "jaxdqn.sweep", "-h").wall_s for _ in range(3))}
    ]
    study = {"steps": 3200, "seeds": 1} if quick else {}
    with tempfile.TemporaryDirectory() as cache:
        own_cache = {
            "JAX_COMPILATION_CACHE_DIR": cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        with sweep(study, own_cache) as (out, done):
            rows.append({"what": "default study, empty cache: whole command", "s": done.wall_s})
            rows.append({"what": "  of which compiling", "s": timing(out)["compile_s"]})
            rows += reading(out, "the default study")
            policy = jaxdqn.load(out).policy(0)
        entries = len(list(Path(cache).iterdir()))
        starts = []
        for coef in range(1, 2 if quick else 6):
            with sweep(study | {"seeds": 1, "coef": coef}, own_cache) as (out, done):
                starts.append((done.training_after_s, timing(out)["compile_s"]))
        new = len(list(Path(cache).iterdir())) - entries
        waited, tracing = map(median, zip(*starts, strict=True))
        rows.append({"what": f"other studies ({new} new programs): until training", "s": waited})
        rows.append({"what": "  of which tracing and reading the cache", "s": tracing})
    for count in (1, 10_000):
        obs = np.zeros((count, 2), np.float32).squeeze()
        seconds = min(timeit.repeat(lambda obs=obs: policy(obs), number=20, repeat=5)) / 20
        rows.append({"what": f"a policy's call on {count:,} observations", "s": seconds})

    with tempfile.TemporaryDirectory() as out:
        six = {
            "shaping": ["bonus", "potential"],
            "coef": [10, 20, 30],
            "points": 41 if quick else None,
        }
        done = python("-m", "jaxdqn.audit", "--env", "mountain_car", *flags(six), "--out", out)
        rows.append({"what": "audit of six shapings", "s": done.wall_s})
    return rows + ([] if quick else interfaces())


def outside_training(env: str, root: Path, **settings: Any) -> float:
    """Seconds of a two-seed sweep by the jaxdqn in `root`, with every cache empty."""
    with (
        tempfile.TemporaryDirectory() as home,
        chdir(root),
        sweep({"env": env, "seeds": 2} | settings, {"XDG_CACHE_HOME": home}) as (out, done),
    ):
        return done.wall_s - timing(out)["train_s"]


def waiting(quick: bool, with_peers: bool) -> list[Row]:
    """Beside the release 0.2.0 from this clone's history; and what evaluation takes of a run."""
    rows = []
    with tempfile.TemporaryDirectory() as old:
        if with_peers:
            archive = subprocess.check_output(["git", "archive", RELEASED], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        for env, short in list(WAITS.items())[: 1 if quick else None]:
            row: Row = {"env": env, "outside training, s": outside_training(env, ROOT, **short)}
            if with_peers:
                row["0.2.0"] = outside_training(env, Path(old), **short)
                row["ratio"] = row["outside training, s"] / row["0.2.0"]
            if not quick and "Breakout" not in env:  # Freeway's episodes are the longest
                row["evaluation's share"] = evaluation_share(env)
            rows.append(row)
    return rows


def evaluation_share(env: str) -> float:
    """Of a default run: how much sooner it ends with one evaluation and test of one episode."""

    def seconds(**settings: Any) -> float:
        seeds = 2 if "MinAtar" in env else 16
        with sweep({"env": env, "seeds": seeds, "report": False} | settings) as (out, _):
            return timing(out)["train_s"]

    return 1 - seconds(evals=1, eval_episodes=1, test_episodes=1) / seconds()


def interfaces() -> list[Row]:
    """The median time of training, through the command and through `jaxdqn.run`."""

    def command(settings: dict[str, Any]) -> float:
        with sweep(settings) as (out, _):
            return timing(out)["train_s"]

    def api(settings: dict[str, Any], first: str = "", xla_flags: str = "") -> float:
        with tempfile.TemporaryDirectory() as out:
            job = json.dumps(settings | {"out": out})
            python("-c", first + API, job, env={"XLA_FLAGS": xla_flags})
            return timing(Path(out))["train_s"]

    ways = {
        "the command": command,
        "jaxdqn.run": api,
        "jaxdqn.run after JAX has started": partial(api, first=START_JAX),
        "that, with the tile in XLA_FLAGS": partial(api, first=START_JAX, xla_flags=TILE_FLAG),
    }
    studies = {"the article workload": workload(8, 20_000, 20, {}), "an untuned shape": UNTUNED}
    return [
        {"what": f"training {study}: {name}", "s": median(way(settings) for _ in range(3))}
        for study, settings in studies.items()
        for name, way in ways.items()
    ]
