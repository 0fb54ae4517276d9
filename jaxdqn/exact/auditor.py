"""Did shaping change the task? Solve the task under each shaping, and compare the optima."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdqn.agent.task import Task
from jaxdqn.errors import InputError
from jaxdqn.exact import continuous, finite, grid, paths
from jaxdqn.exact.dynamics import Dynamics, Term, TooLargeError
from jaxdqn.exact.enumeration import Enumerator, Limits
from jaxdqn.exact.findings import Finding, Solver, verdict
from jaxdqn.exact.limit import find_limit
from jaxdqn.store.audits import INCONCLUSIVE
from jaxdqn.store.files import Table, as_table

MAX_GAMMA = 0.999
MAX_SHAPINGS = 200
MAX_STATES = 500_000
MAX_TRANSITIONS = 26_000_000
TRANSITION_BYTES = 100


class Budget(NamedTuple):
    """Counted in work and not in seconds, so that a verdict does not depend on the machine."""

    transitions: int = MAX_TRANSITIONS  # of one model
    samples: int = finite.MAX_SAMPLES
    points: int | None = None  # the user's choice of grid, which is then not refined


class Case(NamedTuple):
    """One shaping at one coefficient. The unshaped task has no term."""

    names: dict[str, Any]  # shaping, signal, coef and each param.NAME
    term: Term | None
    excuse: str | None = None  # why a shaping has none


@dataclass(frozen=True)
class Audit:
    """`table` has a row for each shaping, as in audit.csv, and `paths` an episode of each."""

    table: Table
    paths: list[paths.Path]
    maps: np.ndarray | None  # [rows, y, x]: the optimal actions, on a grid of two numbers
    task: Task
    folder: Path | None = None


def solver_for(task: Task, gamma: float, terms: list[Term], budget: Budget) -> Solver:
    """By enumeration if the task is finite, and else on a grid. Raises TooLargeError."""
    dynamics = Dynamics(task, gamma, terms)
    most = min(MAX_STATES, budget.transitions // 20)
    try:
        return _enumerated(dynamics, Limits(most, 10 * most), budget.samples)
    except TooLargeError as not_finite:
        try:
            continuous.check_ranges(task)
        except TooLargeError as no_grid:
            raise TooLargeError(f"{not_finite}; {no_grid}") from None
    if budget.points:
        return continuous.Continuous.of(dynamics, budget.points, budget.points)
    usual = continuous.POINTS[dynamics.words]
    most = min(continuous.points_within(dynamics, budget.transitions), 4 * usual)
    first = continuous.points_within(dynamics, MAX_TRANSITIONS // (3 if dynamics.random else 1))
    points = min(usual, first, most)
    if points < max(continuous.MIN_POINTS, min(usual, first) // 4):
        raise TooLargeError(f"a grid of {budget.transitions:,} transitions is too coarse for it")
    return continuous.Continuous.of(dynamics, points, most)


def _enumerated(dynamics: Dynamics, limits: Limits, samples: int) -> Solver:
    solver = finite.Finite.of(Enumerator(dynamics, limits), samples)
    if dynamics.ends_by_the_clock(solver.graph.states[~solver.graph.terminal]):
        dynamics.keep_clock()
        return _enumerated(dynamics, limits, samples)
    return solver


def check_points(task: Task, gamma: float, points: int, free_bytes: int) -> None:
    if points < continuous.MIN_POINTS:
        raise InputError(f"--points must be at least {continuous.MIN_POINTS}, not {points}.")
    try:
        continuous.check_ranges(task)
    except TooLargeError:
        return  # it will be enumerated, or refused with both reasons
    need = TRANSITION_BYTES * grid.transitions(Dynamics(task, gamma, []), points)
    if need > free_bytes:
        raise InputError(f"--points {points} needs {need / 2**30:,.1f} GiB, more than is free.")


def audit(
    task: Task,
    gamma: float,
    cases: list[Case],
    budget: Budget,
    each: Callable[..., Any] = map,
    with_limit: bool = False,
) -> Audit:
    """`cases` starts with the unshaped task. `each` is a `map`, which may use several threads."""
    terms = list(dict.fromkeys(case.term for case in cases if case.term))
    first = solver_for(task, gamma, terms, budget)
    is_finite = isinstance(first, finite.Finite)

    def settle(case: Case) -> tuple[Solver, Finding]:
        solver = first
        while True:
            found = solver.find(case.term, case.names["coef"]) if case.term else solver.unshaped
            if found.settled or not found.refinable or not (finer := solver.finer()):
                return solver, found
            solver = finer

    def limits(case: Case) -> tuple[float, float]:
        assert case.term
        coef = case.names["coef"] or 1
        if first.is_potential(case.term):
            return math.copysign(math.inf, coef), math.copysign(math.inf, coef)
        return find_limit(partial(first.find, case.term), coef, 1e-3 if is_finite else 0.05)

    def ray(case: Case) -> tuple[Term | None, bool]:
        return case.term, (case.names["coef"] or 0) < 0

    settled = list(each(settle, cases))
    rays = {ray(case): case for case in cases if case.term and with_limit}
    turns = dict(zip(rays, each(limits, rays.values()), strict=True))
    rows, traced, note = [], [], _note(first, task)
    for case, (solver, found) in zip(cases, settled, strict=True):
        paying = case.term if found.changes else None
        traced.append(
            paths.trace(first.dynamics, found.path, is_finite, paying, case.names["coef"])
        )
        rows.append(_row(case, solver, found, traced[-1].loop) | {"gamma": gamma, "note": note})
        if case.excuse:
            known = ("optimal_return", "optimal_steps", "discounted_optimum", "gamma", *case.names)
            rows[-1] |= {name: None for name in rows[-1] if name not in known}
            rows[-1]["verdict"] = f"{INCONCLUSIVE}: {case.excuse}"
        if with_limit:
            safe, limit = turns.get(ray(case), (math.nan, math.nan))
            rows[-1] |= {"coef_limit": limit, "coef_safe": safe}
    maps = [found.actions for _, found in settled if found.actions is not None]
    return Audit(as_table(rows), traced, np.stack(maps) if maps else None, task)


def _row(case: Case, solver: Solver, found: Finding, loop: paths.Loop | None) -> dict[str, Any]:
    optimal, shaped = found.optimal, found.shaped
    numbers = {
        "error": max(found.return_error, found.error),
        "terminated_share": shaped.ended,
        "discounted_optimum": optimal.discounted,
        "discounted_regret": found.regret,
        "discounted_error": found.error,
        "optimal_steps": optimal.steps,
        "steps": shaped.steps,
        "loop_steps": loop.steps if loop else math.nan,
        "loop_earns": loop.earns if loop else math.nan,
    }
    return {
        **case.names,
        "optimal_return": float(optimal.true_return),
        "true_return": float(shaped.true_return),
        "regret": float(optimal.true_return - shaped.true_return),
        "verdict": verdict(found, solver.advice),
        **{name: float(x) for name, x in numbers.items()},
        "method": solver.method,
    }


def _note(solver: Solver, task: Task) -> str | None:
    """What the reader should know of the unshaped optimum itself."""
    best, found = solver.best_return(), solver.unshaped
    if best is None or best <= found.optimal.true_return + found.return_error + 1e-9 * abs(best):
        return solver.unsound and f"The unshaped optimum is unsure: {solver.unsound}."
    share = found.optimal.ended
    words = (
        f"The discounted optimum does not finish within the time limit of {task.max_steps:,} steps"
        + (f" in {1 - share:.0%} of episodes" if share else "")
    )
    return words + ("." if math.isnan(best) else f", where a return of {best:.4g} can be had.")
