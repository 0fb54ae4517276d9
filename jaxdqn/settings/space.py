"""What a search may vary, and how it spends its budget."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxdqn.errors import InputError, flag, unknown
from jaxdqn.settings.config import FAMILIES, MAX_COMBINATIONS, kind_of
from jaxdqn.settings.study import Inspector, Study, complete
from jaxdqn.settings.values import Open, Spaced

Point = dict[str, Any]  # a value for each searched setting

LEAST_BUDGET = 30  # runs for each arm
FINALISTS = 8


@dataclass(frozen=True)
class Space:
    fixed: Point
    ranges: dict[str, Open]
    lists: dict[str, list[Any]]
    arms: list[Point]  # each value of --for-each; or one that is empty
    marks: dict[str, Any]  # --baseline

    @classmethod
    def of(cls, study: Study, for_each: str | None) -> "Space":
        source = study.source
        if source.cases or study.options["shard"]:
            raise InputError("A search takes neither [[case]] tables nor --shard.")
        lists = {k: x for k, x in source.axes.items() if len(x) > 1 and k not in source.ranges}
        for name in (*lists, *source.ranges):
            if name.split(".")[0] == "env":
                raise InputError(
                    f"{flag(name)} changes the task, so a search takes one value of it."
                )
            if name in ("evals", "eval_episodes", "test_episodes", "snapshots", "solved_at"):
                raise InputError(
                    f"{flag(name)} changes how runs are measured, so it cannot be searched."
                )
        arms: list[Point] = [{}]
        if for_each:
            if (name := for_each.replace("-", "_")) not in lists:
                raise InputError(
                    f"{unknown('--for-each', for_each, lists)} It names a setting that has a list."
                )
            arms = [{name: value} for value in lists.pop(name)]
        if not lists and not source.ranges:
            raise InputError(
                "There is nothing to search: give a range, as --lr log:1e-4:0.1, or a list."
            )
        fixed = {name: values[0] for name, values in source.axes.items() if len(values) == 1}
        return cls(fixed, source.ranges, lists, arms, study.options["baseline"] or {})

    def suggest(self, trial: Any) -> Point:
        """From a trial of Optuna's. Numbers keep four digits, so that a winner can be typed."""
        point = {
            name: x[trial.suggest_categorical(name, range(len(x)))]
            for name, x in self.lists.items()
        }
        for name, (log, low, high) in self.ranges.items():
            value = float(f"{trial.suggest_float(name, low, high, log=log):.4g}")
            value = kind_of(name)(name, Spaced(min(max(value, low), high)))
            point[name] = float(value) if isinstance(value, float) else value
        return point

    def baseline(self) -> Point | None:
        """No shaping, and the default of all that is searched. Arms need none."""
        if len(self.arms) > 1:
            return None
        return {"env": "mountain_car"} | self.fixed | {"shaping": "none"} | self.marks


class Spending(NamedTuple):
    """Runs of each arm."""

    candidates: int  # a seed each
    finalists: int
    racing: int
    confirming: int  # of each winner, and of the baseline

    @classmethod
    def of(cls, budget: Any, arms: int) -> "Spending":
        if type(budget) is not int or not LEAST_BUDGET * arms <= budget <= MAX_COMBINATIONS:
            raise InputError(
                f"--budget must be a whole number of runs from {LEAST_BUDGET * arms} to "
                f"{MAX_COMBINATIONS:,}, not {budget!r}."
            )
        each = budget // arms
        confirming = min(max(each // 12, 6), 64)
        left = each - confirming * (2 if arms == 1 else 1)
        racing = left // 3
        return cls(left - racing, min(FINALISTS, max(2, racing // 4)), racing, confirming)


def as_case(given: Point, inspector: Inspector, tuned: bool) -> dict[str, Any]:
    """As a [[case]] table, less what has no effect on it."""
    used, case = complete(dict(given), inspector, tuned), dict[str, Any]()
    for name, value in given.items():
        family = next((k for k, prefix in FAMILIES.items() if name.startswith(prefix)), None)
        if used.get(name) is not None:
            into = case.setdefault(family, {}) if family else case
            into[name.rpartition(".")[2]] = value
    return case
