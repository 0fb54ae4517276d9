"""An evaluation from start to end: each agent on each physics, all on the same episodes."""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent import episodes
from jaxdqn.agent.inputs import Scales
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Start
from jaxdqn.analysis.results import Results
from jaxdqn.errors import InputError
from jaxdqn.loading import controllers
from jaxdqn.loading.builder import Builder
from jaxdqn.running.machine import Machine, jax_settings
from jaxdqn.settings import values
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Config, Hyper
from jaxdqn.settings.sources import read_sources
from jaxdqn.store import files, folder, searches
from jaxdqn.views import evaluation_text, page
from jaxdqn.views.console import Screen

MAX_SCORES = 1_000_000
KEY = 2**31 + 1  # beyond every seed

Choose = Callable[[Any, Start, Hyper], Any]  # (what the agent holds, now, hyper) -> actions


def evaluate(
    results: Results, env_param: Any, own: list[Any], count: Any, screen: Screen
) -> files.Table:
    count = values.whole(1, 100_000)("episodes", count)
    grid = read_sources(Config(env="-", env_param=env_param), {})[-1].axes
    grid = {name: axis for name, axis in grid.items() if name != "env"}
    physics = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    if not (combinations := results.combinations):
        raise InputError(f"{results.folder} has no finished run.")
    if len({c.settings.env for c in combinations}) > 1:
        raise InputError(f"{results.folder} has several envs, and an evaluation takes one.")
    if len(physics) * sum(len(c.runs) for c in combinations) > MAX_SCORES:
        raise InputError(f"That makes over {MAX_SCORES:,} scores; give --env-param fewer values.")

    jobs, programs, controlled = [], dict[Any, Any](), dict[str, tuple[Settings, Builder]]()

    def add(
        row: dict[str, Any], key: Any, s: Settings, builder: Builder, choose: Choose, held: Any
    ) -> None:
        key, problem = (key, builder.program_key(s)), builder.problem(s)
        programs.setdefault(key, _player(problem, choose, count))
        jobs.append(
            (
                row | {f"env.{k}": x for k, x in s.env_params.items()},
                programs[key],
                held,
                builder.hyper(s),
            )
        )

    for c, change in itertools.product(combinations, physics):
        s, builder = Settings(c.settings | change), results.builder(c.settings)
        facts = builder.stored[s.identity] = results.manifest.tasks[c.number]
        problem = builder.problem(s)
        if (list(problem.task.obs_shape), problem.task.num_actions) != (
            facts["obs_shape"],
            facts["num_actions"],
        ):
            raise InputError(
                f"With {s.task_label}, the observations or actions are not those trained on."
            )
        controlled.setdefault(s.task_label, (s, builder))
        for run in c.runs[~c.diverged].tolist():
            add({"agent": str(run), "label": c.label}, None, s, builder, _greedy(problem), run)
    for name, controller in controllers.named(own).items():
        for s, builder in controlled.values():
            choose = controllers.load(name, controller, builder.problem(s), builder.hyper(s))
            add({"agent": name, "label": name}, name, s, builder, choose, None)

    if not jobs:
        raise InputError(f"Every run in {results.folder} diverged, so there is nothing to score.")

    machine = Machine.find("auto")

    def score(job: tuple) -> dict[str, Any]:
        row, program, run, hyper = job
        with jax.enable_x64(False):
            returns, faulty = jax.device_get(
                program(run if run is None else results.stored(run, "kept")[:2], hyper)
            )
        if faulty or not np.isfinite(returns).all():
            raise InputError(
                f"{row['label']} took an action that the task lacks, or met a fault in it or a NaN."
            )
        error = returns.std(ddof=1, dtype=float) / math.sqrt(count) if count > 1 else math.nan
        return row | {
            "return": float(returns.mean(dtype=float)),
            "error": float(error),
            "episodes": count,
        }

    screen.say(f"Playing {len(jobs):,} × {count:,} episodes.")
    pool = ThreadPoolExecutor(len(machine.workers))
    try:
        with jax_settings(machine):
            rows = list(pool.map(score, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

    with folder.exclusive(results.folder):
        path = results.folder / searches.EVALUATION
        kept = {evaluation_text.identity(row): row for row in (*searches.read(path), *rows)}
        names = sorted({name for row in kept.values() for name in row if name.startswith("env.")})
        files.write_csv(path, files.as_table([*kept.values()], ["agent", *names, "return"]))
        report = page.write(results)
    screen.table(*evaluation_text.table(rows))
    screen.say(f"{evaluation_text.CAPTION}\nSaved: {path}\nReport: {report}")
    return files.as_table(rows)


def _greedy(problem: Problem) -> Choose:
    def choose(stored: Any, now: Start, hyper: Hyper) -> jax.Array:
        weights = problem.network.weights(stored[0], Scales(**stored[1]))
        return problem.network.greedy(weights, now.obs, now.legal)

    return choose


def _player(problem: Problem, choose: Choose, count: int) -> Callable[..., Any]:
    def play(held: Any, hyper: Hyper) -> tuple[jax.Array, jax.Array]:
        key, limit = jax.random.key(np.uint32(KEY)), problem.task.max_steps
        end = episodes.play_by(
            problem, lambda now: choose(held, now, hyper), key, count, hyper, limit
        )
        return end.earned.total, jnp.bool_(False) if end.faults is None else end.faults.any()

    return jax.jit(play)
