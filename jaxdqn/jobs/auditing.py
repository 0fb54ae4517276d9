"""An audit from start to end: check it, solve it, print it and store it."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from jaxdqn.agent.shaping import Stateless
from jaxdqn.agent.types import Transition
from jaxdqn.analysis.results import Results
from jaxdqn.errors import InputError, flag
from jaxdqn.exact import auditor
from jaxdqn.exact.auditor import Audit, Budget, Case
from jaxdqn.exact.dynamics import Term, TooLargeError
from jaxdqn.fast.tracing import reads
from jaxdqn.loading.assembly import first_transition
from jaxdqn.loading.builder import Builder, prepare
from jaxdqn.running.machine import Machine, cores, jax_settings
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Config
from jaxdqn.settings.schedule import Schedule
from jaxdqn.store import audits, files, folder, manifest
from jaxdqn.views import audit_plots, audit_text, page, repeat, style
from jaxdqn.views.console import Screen
from jaxdqn.views.verdicts import NAMED, number

# Within a sweep: the transitions solved for each update trained, and the least budget for a model.
WORK_PER_UPDATE = 6
LEAST_TRANSITIONS, MOST_TRANSITIONS = 100_000, 3_000_000


def audit(config: Config, points: int | None, find_limit: bool, screen: Screen) -> Audit:
    study, builder = prepare(config)
    machine, posed = Machine.find(study.options["device"]), _as_posed(study.combinations, builder)
    first = posed[0]
    _check(posed)
    if find_limit and len(_shapings(posed)) == 1:
        raise InputError("--find-limit needs a --shaping other than none.")
    out = Path(study.options["out"]).expanduser() if study.options["out"] else None
    with jax_settings(machine):
        if points is not None:
            auditor.check_points(builder.task(first), first.gamma, points, machine.host_memory)
        if out:
            with folder.exclusive(out):
                _require_room(out, posed)
        screen.say(f"Solving {first.task_label} at γ {first.gamma:g}.")
        try:
            found = _solve(posed, builder, machine, Budget(points=points), find_limit)
        except TooLargeError as reason:
            raise InputError(f"--env {first.env} cannot be audited: {reason}.") from None

    if points is not None:  # for the report to repeat
        given = files.as_column([points] * len(found.table["env"]))
        found = replace(found, table=found.table | {"points": given})
    out = out or folder.fresh("audit-")
    with folder.exclusive(out):
        _store(found, out)
        if (out / manifest.NAME).exists():
            page.write(Results(out))
    _show(found, screen)
    screen.say(f"Saved: {out / audits.TABLE}")
    return replace(found, folder=out)


def within_sweep(
    results: Results, builder: Builder, machine: Machine, trained_before: int = 0
) -> list[str]:
    """Audit a finished sweep's shapings if that is cheap. Returns what is left to the user."""
    out, combinations = results.folder, _as_posed(results.manifest.combinations, builder)
    tasks: dict[tuple[str, float], list[Settings]] = {}
    for c in combinations:
        if c.shaping != "none":
            tasks.setdefault((c.task_label, c.gamma), []).append(c)
    if not tasks:
        return []
    if len(tasks) > 1 or len({(c.task_label, c.gamma) for c in combinations}) > 1:
        commands = [f"  {repeat.audit_command(own[0], own)}" for own in tasks.values()]
        return ["To see whether shaping changed the tasks:", *commands[:NAMED]]

    (shaped,) = tasks.values()
    command = "  python -m jaxdqn.audit " + shlex.join(
        map(str, ["--config", out / folder.CONFIG, "--out", out])
    )
    if not set(map(audits.label, shaped)) <= set(map(audits.label, audits.read(out))):
        budget = _beside(updates_of(results.manifest) + trained_before, shaped)
        try:
            _check(shaped)
            _require_room(out, shaped)
            _store(_solve(shaped, builder, machine, budget, False), out)
        except InputError as reason:
            return [f"The shaping was not audited. {reason}"]
        except TooLargeError:
            return ["To see whether shaping changed the task, if it can be audited:", command]
    unsure = (row for row in audits.read(out) if row["verdict"].startswith(audits.INCONCLUSIVE))
    if any(row["method"] for row in unsure):
        return ["For a finer audit:", command]
    return []


def updates_of(study: manifest.Manifest) -> int:
    return sum(Schedule.of(study.combinations[c]).updates * n for c, _, n in study.blocks)


def _beside(updates: int, shaped: list[Settings]) -> Budget:
    """What is cheap beside so many updates."""
    solved = sum(c.shaping != "potential" for c in _shapings(shaped))
    work = max(WORK_PER_UPDATE * updates // solved, LEAST_TRANSITIONS)
    return Budget(min(work, MOST_TRANSITIONS), min(400 * work, Budget().samples))


def verdicts(
    combinations: list[Settings], builder: Builder, machine: Machine, updates: int
) -> list[str]:
    """The audit's for each combination, if it is cheap beside `updates`; else empty texts."""
    posed = _as_posed(combinations, builder)
    if any(c.shaping != "none" for c in posed):
        with suppress(InputError, TooLargeError):
            _check(posed)
            found = _solve(posed, builder, machine, _beside(updates, posed), False)
            by_label = {audits.label(row): row["verdict"] for row in files.as_rows(found.table)}
            return [by_label[audits.label(c)] for c in posed]
    return [""] * len(posed)


def _shapings(combinations: list[Settings]) -> list[Settings]:
    """One combination for each distinct shaping, the unshaped task first."""
    plain = {name: x for name, x in combinations[0].items() if not name.startswith("param.")}
    unshaped = Settings(plain | {"shaping": "none", "signal": None, "coef": None})
    return list(
        {
            (c.shaping, c.signal, c.coef, *c.params.items()): c for c in (unshaped, *combinations)
        }.values()
    )


def _as_posed(combinations: list[Settings], builder: Builder) -> list[Settings]:
    """Less the rule, the optimiser and replay, whose --param numbers do not change the task."""
    posed = []
    for c in combinations:
        plain = Settings(c | {"rule": "dqn", "optimizer": "adam", "replay": "uniform"})
        others = {f"param.{name}" for name in c.params if name not in builder.keywords(plain)}
        posed.append(Settings({name: x for name, x in plain.items() if name not in others}))
    return posed


def _check(combinations: list[Settings]) -> None:
    if (count := len(_shapings(combinations)) - 1) > auditor.MAX_SHAPINGS:
        raise InputError(f"An audit takes up to {auditor.MAX_SHAPINGS} shapings, not {count}.")
    first = combinations[0]
    for name in (
        "env",
        "gamma",
        "action_bins",
        "time_limit",
        *(k for c in combinations for k in c if k.startswith("env.")),
    ):
        if any(c.get(name) != first.get(name) for c in combinations):
            raise InputError(f"An audit takes one value of {flag(name)}.")
    if any(isinstance(x, str) for x in first.env_params.values()):
        raise InputError(
            "An audit needs fixed physics: give --env-param a number in place of random."
        )
    if first.gamma > auditor.MAX_GAMMA:
        raise InputError(f"An audit needs --gamma {auditor.MAX_GAMMA} or less, to converge.")


def _require_room(out: Path, combinations: list[Settings]) -> None:
    """An audit replaces an earlier one only if it covers its rows, and joins only its own task."""
    first = combinations[0]
    if (out / manifest.NAME).exists():
        trained = {(c.task_label, c.gamma) for c in manifest.Manifest.read(out).combinations}
        if (first.task_label, first.gamma) not in trained:
            raise InputError(f"{out} holds a sweep of another task or γ. Use another --out.")
    covered = {"none", *map(audits.label, combinations)}
    for row in audits.read(out):
        same_task = (row["env"], row["gamma"]) == (first.task_label, first.gamma)
        if not same_task or audits.label(row) not in covered:
            raise InputError(
                f"{out} holds a different audit ({audits.label(row)}, {row['env']}, "
                f"γ {row['gamma']:g}). Use another --out, or delete {audits.TABLE}."
            )


def _solve(
    combinations: list[Settings], builder: Builder, machine: Machine, budget: Budget, limit: bool
) -> Audit:
    first, task = combinations[0], builder.task(combinations[0])

    def term_of(settings: Settings) -> Term | str:
        """Or the reason why it has none."""
        shaping, hyper = builder.problem(settings).shaping, builder.hyper(settings)
        if not isinstance(shaping, Stateless):
            return "it has a memory, so its reward is no function of the state and the action"

        def term(moved: Transition) -> jax.Array:
            return shaping.term(moved, task.params, hyper)

        if reads(term, first_transition(builder.problem(settings).task)).progress:
            return "it depends on progress, so the task that it poses changes during training"
        return term

    terms: dict[Any, Term | str] = {}
    cases = []
    for s in _shapings(combinations):
        names = {name: s[name] for name in ("shaping", "signal", "coef")}
        names |= {f"param.{name}": x for name, x in s.params.items()}
        key = (s.shaping, s.signal, *s.params.items())
        if s.shaping != "none" and key not in terms:
            terms[key] = term_of(s)
        own = terms.get(key)
        cases.append(Case(names, None, own) if isinstance(own, str) else Case(names, own))
    if len(cases) > 1 and all(case.excuse for case in cases[1:]):
        reasons = (f"--shaping {case.names['shaping']}: {case.excuse}" for case in cases[1:])
        raise InputError(f"The audit cannot judge {'; nor '.join(dict.fromkeys(reasons))}.")

    fit = machine.host_memory // auditor.TRANSITION_BYTES
    budget = budget._replace(transitions=min(budget.transitions, fit))

    def in_32_bits(function: Any, case: Any) -> Any:  # JAX's settings are a thread's own
        with jax.enable_x64(False), jax.default_device(machine.workers[0]):
            return function(case)

    pool = ThreadPoolExecutor(max(1, min(cores(), 2 * fit // budget.transitions - 1)))
    try:
        found = auditor.audit(
            task,
            first.gamma,
            cases,
            budget,
            lambda function, items: pool.map(partial(in_32_bits, function), items),
            limit,
        )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    env = files.as_column([first.task_label] * len(cases))
    return replace(found, table=found.table | {"env": env})


def _store(found: Audit, out: Path) -> None:
    files.write_csv(out / audits.TABLE, found.table)
    figures = {audits.REGRET: style.figure(partial(audit_plots.regret, found))}
    if found.maps is not None:
        figures[audits.POLICIES] = audit_plots.policies(found)
    if any(map(audits.changes, files.as_rows(found.table))):
        figures[audits.PATHS] = audit_plots.paths(found)
    for name in audits.PICTURES:
        if name in figures:
            files.write_bytes(out / name, style.render(figures[name]))
        else:  # an earlier audit's
            (out / name).unlink(missing_ok=True)


def _show(found: Audit, screen: Screen) -> None:
    rows = files.as_rows(found.table)

    def within(value: float, error: float) -> str:
        return number(value) + (f" ± {error:.2g}" if error > 0 else "")

    screen.table(
        ["shaping", "true return", "regret", "discounted regret", "verdict"],
        (
            [
                audits.label(row),
                within(row["true_return"], row["error"]),
                number(row["regret"]),
                within(row["discounted_regret"], row["discounted_error"]),
                row["verdict"],
            ]
            for row in rows
        ),
    )
    if changed := [i for i, row in enumerate(rows) if audits.changes(row)]:
        worst = max(changed, key=lambda i: rows[i]["discounted_regret"])
        screen.table(*audit_text.side_by_side(found, worst))
    for sentence in audit_text.details(rows):
        screen.say(sentence)
