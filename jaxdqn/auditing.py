"""An audit from start to end: check it, solve it, print it and store it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from jaxdqn.errors import InputError
from jaxdqn.host import auditor
from jaxdqn.host.builder import prepare
from jaxdqn.host.machine import Machine, jax_settings
from jaxdqn.host.results import Results
from jaxdqn.settings.config import Config, Settings
from jaxdqn.store import audits, files, folder, manifest
from jaxdqn.views import audit_plots, page, style
from jaxdqn.views.console import Screen


def audit(config: Config, points: int | None, screen: Screen) -> auditor.Audit:
    study, builder = prepare(config)
    machine = Machine.find(study.options["device"])
    with jax_settings(machine):
        points = auditor.check(study.combinations, builder, points)
        out = Path(study.options["out"] or folder.fresh("audit-")).expanduser()
        with folder.exclusive(out):
            _require_room(out, study.combinations)
        first = study.combinations[0]
        screen.say(f"Solving {first.task_label} at γ {first.gamma:g} by value iteration.")
        found = auditor.audit(study.combinations, builder, points, len(machine.workers))

    with folder.exclusive(out):
        files.write_csv(out / audits.TABLE, found.table)
        regret = style.figure(partial(audit_plots.regret, found))
        files.write_bytes(out / audits.REGRET, style.render(regret))
        if found.maps is not None:
            files.write_bytes(out / audits.POLICIES, style.render(audit_plots.policies(found)))
        if (out / manifest.NAME).exists():
            page.write(Results(out))
    screen.table(
        ["shaping", "true return", "regret", "numerical error", "verdict"],
        (
            [audits.label(row), *(f"{row[k]:.2f}" for k in ("true_return", "regret", "error"))]
            + [row["verdict"]]
            for row in files.as_rows(found.table)
        ),
    )
    screen.say("The error comes from grids of {} and {} points a side.".format(*found.points))
    screen.say(f"Saved: {out / audits.TABLE}")
    return replace(found, folder=out)


def _require_room(out: Path, combinations: list[Settings]) -> None:
    """An audit replaces an earlier one only if it covers its rows, and joins only its own task."""
    first = combinations[0]
    if (out / manifest.NAME).exists():
        trained = {c.task_label for c in manifest.Manifest.read(out).combinations}
        if first.task_label not in trained:
            raise InputError(f"{out} holds a sweep of another task. Use another --out.")
    covered = {"none", *map(audits.label, combinations)}
    for row in audits.read(out):
        same_task = (row["env"], row["gamma"]) == (first.task_label, first.gamma)
        if not same_task or audits.label(row) not in covered:
            raise InputError(
                f"{out} holds a different audit ({audits.label(row)}, {row['env']}, "
                f"γ {row['gamma']:g}). Use another --out, or delete {audits.TABLE}."
            )
