"""What a search may vary, and how it spends its budget."""

import itertools
import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from jaxdqn.errors import InputError, flag, unknown
from jaxdqn.settings.combination import spell
from jaxdqn.settings.config import FAMILIES, MAX_COMBINATIONS, Static, kind_of
from jaxdqn.settings.study import Inspector, Study, complete
from jaxdqn.settings.values import Open, Spaced, axis

Point = dict[str, Any]  # a value for each searched setting

LEAST_BUDGET = 30  # runs for each arm
OWN_SEEDS = "A search chooses its own number of seeds; give it a --budget of runs."
FINALISTS = 16
STATIC_VALUES = 5  # of a range, where each value is compiled anew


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
        ranges, marks = dict(source.ranges), study.options["baseline"] or {}
        for name in [x.name for x in fields(Static) if x.name in ranges]:
            log, low, high = ranges.pop(name)
            spaced = f"{'log' if log else 'lin'}:{low}:{high}:{STATIC_VALUES}"
            lists[name] = list(dict.fromkeys(_plain(x) for x in axis(name, kind_of(name), spaced)))
        if for_each and marks and marks not in arms:
            raise InputError(
                f"With --for-each, --baseline names one of its values, as "
                f"{' '.join(f'{k}={spell(x)}' for k, x in arms[0].items())}."
            )
        for name in [name for name in marks if name.split(".")[0] == "env"]:
            raise InputError(f"--baseline {name} changes the task, and a search has only one.")
        return cls(fixed, ranges, lists, arms, marks)

    def listed(self, most: int) -> list[Point]:
        """Every point, if there are no more than `most`; else none."""
        if self.ranges or math.prod(map(len, self.lists.values())) > most:
            return []
        every = itertools.product(*self.lists.values())
        return [dict(zip(self.lists, values, strict=True)) for values in every]

    def suggest(self, trial: Any) -> Point:
        """From a trial of Optuna's. Numbers keep four digits, so that a winner can be typed."""
        point = {
            name: x[trial.suggest_categorical(name, range(len(x)))]
            for name, x in self.lists.items()
        }
        for name, (log, low, high) in self.ranges.items():
            value = float(f"{trial.suggest_float(name, low, high, log=log):.4g}")
            point[name] = _plain(kind_of(name)(name, Spaced(min(max(value, low), high))))
        return point

    def place(self, point: Point) -> list[float]:
        """Within 0 to 1: a flag for each value of a list, and its share of each range."""
        place = [float(point[name] == x) for name, values in self.lists.items() for x in values]
        for name, (log, low, high) in self.ranges.items():
            at, first, last = (math.log(x) if log else x for x in (point[name], low, high))
            place.append((at - first) / (last - first))
        return place

    def baseline(self) -> Point | None:
        """--baseline or else no shaping, and defaults for what is searched. Arms have none."""
        if len(self.arms) > 1:
            return None
        return {"env": "mountain_car"} | self.fixed | (self.marks or {"shaping": "none"})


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

    def having_tried(self, count: int) -> "Spending":
        """What a space of few candidates leaves unspent goes to the race, which admits more."""
        racing = self.racing + self.candidates - count
        finalists = max(count, 2) if count <= racing // 4 else self.finalists
        while finalists * math.ceil(math.log2(finalists)) > racing:  # a seed each, every round
            finalists -= 1
        return Spending(count, min(finalists, count), racing, self.confirming)


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, Spaced) else value


def as_case(given: Point, inspector: Inspector, tuned: bool) -> dict[str, Any]:
    """As a [[case]] table, less what has no effect on it."""
    used, case = complete(dict(given), inspector, tuned), dict[str, Any]()
    for name, value in given.items():
        family = next((k for k, prefix in FAMILIES.items() if name.startswith(prefix)), None)
        if used.get(name) is not None:
            into = case.setdefault(family, {}) if family else case
            into[name.rpartition(".")[2]] = value
    return case
