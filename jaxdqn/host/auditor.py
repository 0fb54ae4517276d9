"""Did shaping change the task? Solve each shaped task exactly, and play it in the true one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.device.hyper import Hyper
from jaxdqn.device.shaping import Shaping
from jaxdqn.device.solver import Grid, Solver
from jaxdqn.device.task import Task
from jaxdqn.errors import InputError, flag, unknown
from jaxdqn.host.builder import Builder
from jaxdqn.host.machine import free_memory
from jaxdqn.host.plan import size_in_words
from jaxdqn.settings.config import Settings
from jaxdqn.store.files import Table, as_table

POINTS = {1: 20_001, 2: 701, 3: 81, 4: 27}  # a side of the finer grid, by the state's size
MAX_GAMMA = 0.999
MAX_SHAPINGS = 200
STARTS = 1000
MAP_POINTS = 200

PRESERVES, NEVER = "preserves the optimum", "never reaches the goal"


@dataclass(frozen=True)
class Audit:
    """`table` has a row for each shaping, as in audit.csv."""

    table: Table
    points: tuple[int, int]  # a side of the two grids
    maps: np.ndarray | None  # [rows, y, x]: the optimal actions, if the state is two numbers
    task: Task
    folder: Path | None = None


def check(combinations: list[Settings], builder: Builder, points: int | None) -> int:
    """Refuse what cannot be audited, saying why. Returns the points a side of the finer grid."""
    if (count := len(_shapings(combinations)) - 1) > MAX_SHAPINGS:
        raise InputError(f"An audit takes up to {MAX_SHAPINGS} shapings, not {count}.")
    first = combinations[0]
    for name in ("env", "gamma", *(k for c in combinations for k in c if k.startswith("env."))):
        if any(c.get(name) != first.get(name) for c in combinations):
            raise InputError(f"An audit takes one value of {flag(name)}.")
    if first.gamma > MAX_GAMMA:
        raise InputError(f"An audit needs --gamma {MAX_GAMMA} or less, to converge.")
    task, cannot = builder.task(first), f"--env {first.env} cannot be audited:"
    ranges = task.state_ranges
    if ranges is None:
        raise InputError(f"{cannot} that takes plain functions that declare STATE_RANGES.")
    state = jax.eval_shape(lambda: task.reset(jax.random.key(0), task.params)[0])
    if not hasattr(state, "_fields") or type(ranges) is not type(state):
        raise InputError(f"{cannot} its state and STATE_RANGES must be the same NamedTuple.")
    if any(getattr(x, "shape", None) != () or x.dtype != np.float32 for x in state):
        raise InputError(f"{cannot} each field of its state must be one float.")
    if any(np.shape(ends) != (2,) or not -np.inf < ends[0] < ends[1] < np.inf for ends in ranges):
        raise InputError(f"{cannot} each of STATE_RANGES must be (low, high), both finite.")
    for name in set(task.periodic) - set(ranges._fields):
        raise unknown("field in PERIODIC:", name, ranges._fields)
    if len(state) not in POINTS:
        raise InputError(
            f"{cannot} its state has {len(state)} numbers; a grid takes {max(POINTS)}."
        )

    points = points or POINTS[len(state)]
    if points < 9:
        raise InputError(f"--points must be at least 9, not {points}.")
    if (need := _memory(task, points)) > free_memory():
        raise InputError(f"--points {points} needs {size_in_words(need)}, more than is free.")
    if _is_random(task):
        raise InputError(f"{cannot} its step is random, and an audit needs a deterministic task.")
    return points


def _shapings(combinations: list[Settings]) -> list[Settings]:
    """One combination for each distinct shaping, the unshaped task first."""
    unshaped = Settings(combinations[0] | {"shaping": "none", "signal": None, "coef": None})
    return list({(c.shaping, c.signal, c.coef): c for c in (unshaped, *combinations)}.values())


def _memory(task: Task, points: int) -> int:
    """Bytes to solve one shaping: an index and a weight for each action and corner, twice over."""
    axes = len(task.state_ranges)
    return 16 * points**axes * task.num_actions * (2**axes + 2)


def _is_random(task: Task) -> bool:
    """Whether the key changes any step from a spread of states."""
    grid = Grid(task, round(20_000 ** (1 / len(task.state_ranges))))

    def differs() -> jax.Array:
        keys = jax.random.split(jax.random.key(0), (2, grid.size))
        actions = jnp.arange(grid.size, dtype=jnp.int32) % task.num_actions
        step = jax.vmap(lambda key, state, action: task.step(key, state, action, task.params))
        both = jax.vmap(step, (0, None, None))(keys, grid.states(), actions)
        return jnp.stack([((a != b) & (a == a)).any() for a, b in jax.tree.leaves(both)]).any()

    return bool(jax.jit(differs)())


def _starts(task: Task) -> Any:
    """Evenly spread over the task's own starts: every 64th of many, in sorted order."""
    keys = jax.random.split(jax.random.key(0), 64 * STARTS)
    drawn = jax.jit(jax.vmap(lambda key: task.reset(key, task.params)[0]))(keys)
    table = np.stack(drawn)
    table = table[:, np.lexsort(table[::-1])[32::64]]
    return type(drawn)(*(table[:, :1] if (table == table[:, :1]).all() else table))


class Solution(NamedTuple):
    """One shaping's optimal policy, played. The first axis is the coarse and the fine grid."""

    returns: Any  # [2, starts]
    ended: Any  # [2, starts]: whether the episode terminated
    strayed: Any  # [2, starts, axes]: whether it left the grid
    finite: Any
    actions: Any  # [y, x] over the state plane; None unless the state is two numbers


def audit(combinations: list[Settings], builder: Builder, points: int, workers: int) -> Audit:
    first = combinations[0]
    task, sizes = builder.task(first), ((points + 1) // 2, points)
    shapings = _shapings(combinations)
    starts, hypers = _starts(task), [builder.hyper(settings) for settings in shapings]

    programs, jobs = {}, []
    pool = ThreadPoolExecutor(max(1, min(workers, free_memory() // _memory(task, points))))
    try:
        for settings, hyper in zip(shapings, hypers, strict=True):
            if (key := builder.program_key(settings)) not in programs:
                shaping = builder.problem(settings).shaping
                solve = jax.jit(partial(_solve_twice, task, shaping, first.gamma, sizes))
                programs[key] = solve.lower(hyper, starts).compile()
            jobs.append(
                pool.submit(lambda f, h: jax.device_get(f(h, starts)), programs[key], hyper)
            )
        solutions = [job.result() for job in jobs]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

    rows = []
    for settings, solution in zip(shapings, solutions, strict=True):
        _require_sound(settings, task, solution)
        rows.append(_judge(settings, solution, solutions[0]))
    maps = None if solutions[0].actions is None else np.stack([s.actions for s in solutions])
    return Audit(as_table(rows), sizes, maps, task)


def _solve_twice(
    task: Task, shaping: Shaping, gamma: float, sizes: tuple[int, int], hyper: Hyper, starts: Any
) -> Solution:
    """Solve on the coarse grid, then from there on the fine one, and play both solutions."""
    coarse, fine = (
        Solver(Grid(task, points), lambda moved: shaping(moved, task.params, hyper), gamma)
        for points in sizes
    )
    rough = coarse.solve(jnp.zeros(coarse.grid.size))
    values = fine.solve(coarse.grid.interpolate(rough, fine.grid.states()))
    played = [jax.vmap(partial(s.play, v))(starts) for s, v in ((coarse, rough), (fine, values))]
    actions = None
    if len(task.state_ranges) == 2:
        actions = jax.vmap(partial(fine.greedy, values))(Grid(task, MAP_POINTS).states())
        actions = actions.reshape(MAP_POINTS, MAP_POINTS).T
    returns, ended, strayed = map(jnp.stack, zip(*played, strict=True))
    return Solution(returns, ended, strayed, jnp.isfinite(values).all(), actions)


def _require_sound(settings: Settings, task: Task, solution: Solution) -> None:
    if not solution.finite:
        raise InputError(
            f"With --shaping {settings.shaping}, a reward is NaN or infinite within STATE_RANGES."
        )
    for name, left in zip(task.state_ranges._fields, solution.strayed.any((0, 1)), strict=True):
        if left:
            raise InputError(
                f"--env {settings.env} cannot be audited: an optimal policy takes {name} outside "
                "its declared STATE_RANGES."
            )


def _judge(settings: Settings, shaped: Solution, unshaped: Solution) -> dict[str, Any]:
    """A row of the audit.

    The error of a return is how far it moves between the grids, start by start, so that changes
    of opposite sign cannot cancel. That of a regret is the sum for its two returns.
    """
    optimal, true = (s.returns[1].mean(dtype=float) for s in (unshaped, shaped))
    moved = sum(np.abs(s.returns[1] - s.returns[0]).mean(dtype=float) for s in (unshaped, shaped))
    regret, error = optimal - true, moved + 1e-6 * abs(optimal)
    if unshaped.ended[1].any() and not shaped.ended.any() and regret > error:
        verdict = NEVER
    elif abs(regret) <= error:
        verdict = PRESERVES
    else:  # a gain is possible: the unshaped solution is optimal for the discounted return
        verdict = f"{'costs' if regret > 0 else 'changes the optimum, and gains'} {abs(regret):.3g}"
    row = {name: settings[name] for name in ("shaping", "signal", "coef")}
    row |= {"optimal_return": optimal, "true_return": true, "regret": regret, "verdict": verdict}
    row |= {"error": error, "terminated_share": shaped.ended[1].mean(), "gamma": settings.gamma}
    return row | {"env": settings.task_label}
