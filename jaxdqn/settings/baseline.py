"""Which combination each of the others is compared with."""

from collections.abc import Sequence
from typing import Any

from jaxdqn.errors import InputError
from jaxdqn.settings.combination import Settings, spell


def choose_baseline(
    combinations: Sequence[Settings], axes: Sequence[str], asked: dict[str, Any] | None
) -> dict[str, Any]:
    """The settings that mark a baseline: those asked for, no shaping, or the first combination."""
    if asked:
        if not any(_matches(c, asked) for c in combinations):
            words = " ".join(f"{name}={spell(value)}" for name, value in asked.items())
            raise InputError(f"--baseline {words} matches no combination in the study.")
        return asked
    if "shaping" in axes and any(c.shaping == "none" for c in combinations):
        return {"shaping": "none"}
    # Returns of different tasks cannot be compared, so each task has a baseline of its own.
    return {name: combinations[0].get(name) for name in axes if name.split(".")[0] != "env"}


def why_unpaired(settings: Settings, baseline: dict[str, Any]) -> str:
    """The verdict of a combination that has no baseline, and is not another's."""
    if _matches(settings, baseline):
        return "no verdict: it is a baseline, and nothing of its env and physics is paired with it"
    return "no verdict: no baseline has its env, physics and other settings; see --baseline"


def pair_with_baselines(
    combinations: Sequence[Settings], axes: Sequence[str], baseline: dict[str, Any]
) -> dict[int, int]:
    """For each combination that has one, the index of its baseline.

    That is the marked combination alike on every other axis that applies to both, or the only
    marked one of its task.
    """
    marked = [i for i, c in enumerate(combinations) if _matches(c, baseline)]
    others = [name for name in axes if name not in baseline]

    def task(c: Settings) -> frozenset:
        """The env and its parameters, except those that the baseline itself names."""
        names = ["env", *(name for name in c if name.startswith("env.") and name not in baseline)]
        return frozenset((name, c[name]) for name in names)

    by_task: dict[frozenset, list[int]] = {}
    for index in marked:
        by_task.setdefault(task(combinations[index]), []).append(index)
    pairs = {}
    for index in sorted(set(range(len(combinations))) - set(marked)):
        c = combinations[index]
        same_task = by_task.get(task(c), [])
        alike = (i for i in same_task if _alike(c, combinations[i], others))
        match = same_task[0] if len(same_task) == 1 else next(alike, None)
        if match is not None:
            pairs[index] = match
    return pairs


def _matches(settings: Settings, wanted: dict[str, Any]) -> bool:
    return all(settings.get(name) == value for name, value in wanted.items())


def _alike(a: Settings, b: Settings, names: Sequence[str]) -> bool:
    return all(a.get(n) == b.get(n) or None in (a.get(n), b.get(n)) for n in names)
