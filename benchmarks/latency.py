"""How long users wait: start-up, compilation, the audit, the report, loading, a policy's call."""

import json
import tempfile
import timeit
from pathlib import Path

import numpy as np

import jaxdqn
from benchmarks.common import Row, flags, python, sweep, timing

LOAD = """
import sys, time
started = time.perf_counter()
import jaxdqn
jaxdqn.load(sys.argv[1]).policy(0)
print(time.perf_counter() - started)
"""
API = """
import json, sys, jax
jax.numpy.zeros(1).block_until_ready()
import jaxdqn
jaxdqn.run(**json.loads(sys.argv[1]))
"""
# A shape and a task that nothing was tuned on.
UNTUNED = {
    "env": "Catch-bsuite",
    "hidden": "48x24",
    "num_envs": 5,
    "batch_size": 50,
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
        with sweep(study | {"seeds": 1, "coef": 5}, own_cache) as (out, done):
            new = len(list(Path(cache).iterdir())) - entries
            rows.append(
                {
                    "what": f"another study ({new} new programs): until training",
                    "s": done.training_after_s,
                }
            )
            rows.append(
                {"what": "  of which tracing and reading the cache", "s": timing(out)["compile_s"]}
            )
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
    if not quick:
        with sweep(UNTUNED) as (out, _):
            rows.append({"what": "training an untuned shape: command", "s": timing(out)["train_s"]})
        with tempfile.TemporaryDirectory() as out:
            python("-c", API, json.dumps(UNTUNED | {"out": out}))
            rows.append(
                {"what": "  jaxdqn.run, after JAX has started", "s": timing(Path(out))["train_s"]}
            )
    return rows
