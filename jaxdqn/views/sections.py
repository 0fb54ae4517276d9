"""A study cut into its tasks, whose returns must never share an axis, and each into families.

A *family* is a baseline and the combinations that are compared with it.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxdqn.analysis.measures import Combination
from jaxdqn.analysis.results import Results
from jaxdqn.errors import unknown
from jaxdqn.settings.baseline import pair_with_baselines
from jaxdqn.settings.combination import Settings
from jaxdqn.store import audits
from jaxdqn.views.verdicts import place

FEATURED = 7  # of a family, besides its baseline: as many as there are colours


@dataclass(frozen=True)
class Section:
    name: str
    ranked: list[Combination]  # best first
    summary: dict[int, dict[str, Any]]  # by a combination's number
    baselines: dict[int, int]  # the same; a baseline is its own
    axes: list[str]  # those that vary within it
    optimum: float | None

    @cached_property
    def families(self) -> dict[int | None, list[Combination]]:
        """By baseline, which is left out; under None are those that have none. Best first."""
        found = defaultdict(list)
        for c in self.ranked:
            if (base := self.baselines.get(c.number)) != c.number:
                found[base].append(c)
        return dict(found)

    @cached_property
    def colours(self) -> dict[int, int]:
        """The best of each family have a colour, which they keep in every figure."""
        return {
            number: i
            for family in self.families.values()
            for i, number in enumerate(sorted(c.number for c in family[:FEATURED]))
        }

    @property
    def leading(self) -> tuple[Combination | None, list[Combination]]:
        """The family of the best combination that is no baseline."""
        number = next((n for n in self.families if n is not None), None)
        base = next((c for c in self.ranked if c.number == number), None)
        return base, self.families.get(number, [])


def sections(results: Results) -> list[Section]:
    """One for each env and physics. Physics stay together where they are what is compared."""
    manifest, summary = results.manifest, {r["combination"]: r for r in results.summary_rows}
    pairs = pair_with_baselines(manifest.combinations, manifest.axes, manifest.baseline)
    pairs = {c: base for c, base in pairs.items() if c in summary and base in summary}
    baselines = pairs | {base: base for base in pairs.values()}

    by_env: dict[str, dict[str, list[Combination]]] = defaultdict(lambda: defaultdict(list))
    for c in results.combinations:
        own = {k: x for k, x in c.settings.items() if k == "env" or k not in manifest.baseline}
        by_env[c.settings.env][Settings(own).task_label].append(c)
    groups: dict[str, list[Combination]] = {}
    for env, tasks in by_env.items():
        only_physics = len(tasks) > 1 and all(len(members) == 1 for members in tasks.values())
        groups |= {env: [c for (c,) in tasks.values()]} if only_physics else tasks

    audited = {row["env"]: row["optimal_return"] for row in audits.read(results.folder)}

    def optimum(c: Combination) -> float | None:
        known = manifest.tasks[c.number]["optimal_return"]
        return audited.get(c.settings.task_label) if known is None else known

    def varies(name: str, members: list[Combination]) -> bool:
        return len({c.settings.get(name) for c in members}) > 1

    return [
        Section(
            name,
            sorted(members, key=lambda c: place(summary[c.number])),
            summary,
            baselines,
            [axis for axis in manifest.axes if varies(axis, members)],
            optima.pop() if len(optima := set(map(optimum, members))) == 1 else None,
        )
        for name, members in groups.items()
    ]


def section(results: Results, task: str | None) -> Section:
    """That of `task`, or the first."""
    every = {s.name: s for s in sections(results)}
    if (name := next(iter(every), "") if task is None else task) not in every:
        raise unknown("task", name, every)
    return every[name]
