"""Did shaping change the task? Solve each shaped task exactly, and play it in the true one."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.device import solver
from jaxdqn.device.shaping import Transition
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
AT_ONCE = 8  # shapings that share a sweep over the grid, the unshaped task among them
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
    if len(combinations) > MAX_SHAPINGS:
        raise InputError(f"An audit takes up to {MAX_SHAPINGS} shapings, not {len(combinations)}.")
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
    need = 8 * points ** len(state) * (task.num_actions * (AT_ONCE + 2 ** (len(state) + 1)) + 32)
    if need > free_memory():
        raise InputError(f"--points {points} needs {size_in_words(need)}, more than is free.")
    if _is_random(task):
        raise InputError(f"{cannot} its step is random, and an audit needs a deterministic task.")
    return points


def _is_random(task: Task) -> bool:
    """Whether the key changes any step from a spread of states."""
    grid = solver.Grid(task, round(20_000 ** (1 / len(task.state_ranges))))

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


def audit(combinations: list[Settings], builder: Builder, points: int) -> Audit:
    first = combinations[0]
    task, sizes = builder.task(first), ((points + 1) // 2, points)
    unshaped = Settings(first | {"shaping": "none", "signal": None, "coef": None})
    shaped = list({(c.shaping, c.signal, c.coef): c for c in combinations}.values())
    shaped = [c for c in shaped if c.shaping != "none"]
    for settings in shaped:
        builder.hyper(settings)  # plays the user's functions, to find any NaN
    starts = _starts(task)

    rows: dict[int, dict[str, Any]] = {}
    maps = {}
    for offset in range(0, max(len(shaped), 1), AT_ONCE - 1):
        batch = [unshaped, *shaped[offset : offset + AT_ONCE - 1]]
        terms = partial(_terms, task, [(builder.problem(c), builder.plain_hyper(c)) for c in batch])
        solve = jax.jit(partial(_solve_twice, task, terms, first.gamma, sizes))
        found = jax.device_get(solve(starts))
        _require_sound(first, task, found)
        for i, settings in enumerate(batch):
            place = offset + i if i else 0
            rows[place] = _judge(settings, found["returns"], found["ended"], i)
            maps[place] = found["maps"][i] if "maps" in found else None
    drawn = None if maps[0] is None else np.stack(list(maps.values()))  # type: ignore[arg-type]
    return Audit(as_table(list(rows.values())), sizes, drawn, task)


def _terms(task: Task, shapings: list[tuple[Any, Any]], transition: Transition) -> jax.Array:
    return jnp.stack([p.shaping(transition, task.params, hyper) for p, hyper in shapings])


def _solve_twice(
    task: Task, terms: solver.Terms, gamma: float, sizes: tuple[int, int], starts: Any
) -> dict[str, Any]:
    """Solve on the coarse grid, then from there on the fine one, and play both solutions."""
    coarse, fine = (solver.Grid(task, points) for points in sizes)
    rewards = jax.vmap(partial(solver.look_ahead, coarse, terms, gamma))(coarse.states())[0]
    tolerance, count = solver.TOLERANCE * jnp.abs(rewards[..., 0]).max(), rewards.shape[-1]
    rough = solver.solve(coarse, terms, gamma, jnp.zeros((coarse.size, count)), tolerance)
    guess = solver.interpolate(coarse, rough, fine.states())
    values = solver.solve(fine, terms, gamma, guess, tolerance)

    def play(grid: solver.Grid, values: jax.Array) -> tuple[jax.Array, ...]:
        one = partial(solver.play, grid, terms, gamma, values)
        return jax.vmap(jax.vmap(one, (0, None)), (None, 0))(starts, jnp.arange(count))

    returns, ended, strayed = map(
        jnp.stack, zip(play(coarse, rough), play(fine, values), strict=True)
    )
    found = {"returns": returns, "ended": ended, "strayed": strayed}
    found["finite"] = jnp.isfinite(values).all()
    if len(task.state_ranges) == 2:
        states = solver.Grid(task, MAP_POINTS).states()
        actions = jax.vmap(partial(solver.greedy, fine, terms, gamma, values))(states)
        found["maps"] = actions.reshape(MAP_POINTS, MAP_POINTS, count).T
    return found


def _require_sound(settings: Settings, task: Task, found: dict[str, Any]) -> None:
    if not found["finite"]:
        raise InputError("A reward or a shaping term is NaN or infinite within STATE_RANGES.")
    for name, left in zip(
        task.state_ranges._fields, found["strayed"].any(axis=(0, 1, 2)), strict=True
    ):
        if left:
            raise InputError(
                f"--env {settings.env} cannot be audited: an optimal policy takes {name} outside "
                "its declared STATE_RANGES."
            )


def _judge(settings: Settings, returns: np.ndarray, ended: np.ndarray, i: int) -> dict[str, Any]:
    """The row of shaping `i`. `returns` and `ended` are [coarse and fine, shapings, starts].

    The error of a return is how far it moves between the grids, start by start, so that changes
    of opposite sign cannot cancel. That of a regret is the sum for its two returns.
    """
    returns = returns.astype(float)
    optimal, true = returns[1, 0].mean(), returns[1, i].mean()
    moved = np.abs(returns[1] - returns[0]).mean(axis=1)
    regret, error = optimal - true, moved[0] + moved[i] + 1e-6 * abs(optimal)
    if ended[1, 0].any() and not ended[:, i].any() and regret > error:
        verdict = NEVER
    elif abs(regret) <= error:
        verdict = PRESERVES
    else:  # a gain is possible: the unshaped solution is optimal for the discounted return
        verdict = f"{'costs' if regret > 0 else 'changes the optimum, and gains'} {abs(regret):.3g}"
    row = {name: settings[name] for name in ("shaping", "signal", "coef")}
    row |= {"optimal_return": optimal, "true_return": true, "regret": regret, "verdict": verdict}
    row |= {"error": error, "terminated_share": ended[1, i].mean(), "gamma": settings.gamma}
    return row | {"env": settings.task_label}
