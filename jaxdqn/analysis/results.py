"""A results folder, read back as tables and policies."""

import warnings
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdqn.analysis import measures, sequential, stats
from jaxdqn.analysis.measures import Combination
from jaxdqn.analysis.policy import Policy, Stored, named_scales
from jaxdqn.errors import InputError
from jaxdqn.settings.baseline import choose_baseline, pair_with_baselines, why_unpaired
from jaxdqn.settings.combination import Settings, label_names
from jaxdqn.settings.config import CODE_SETTINGS
from jaxdqn.settings.measures import CAUSES, CURVE_COLUMNS, JUDGED, MEASURES
from jaxdqn.settings.schedule import Schedule
from jaxdqn.settings.shapes import BUILT_IN_NETWORKS
from jaxdqn.settings.sources import read_baseline
from jaxdqn.settings.study import FIRST_SEEDS
from jaxdqn.settings.values import is_reference
from jaxdqn.store import files, parts, searches
from jaxdqn.store.files import Table, as_table
from jaxdqn.store.manifest import Manifest, changed_code

if TYPE_CHECKING:
    from jaxdqn.loading.builder import Builder

COMPARISON = (
    *("combination", "label", "baseline", "measure", "seeds", "solved", "diverged"),
    *(*stats.Paired._fields, "p_holm", "verdict", "auc_steps", "note"),
    *("margin", "seeds_needed", "decided_at"),
)
DIVERGENCE = ("diverged_at", "diverged_why")


def curve_table(runs: Any, steps: Any, curves: np.ndarray) -> Table:
    """[runs, evals, CURVE_COLUMNS] as a long table."""
    table = {"run": np.repeat(runs, len(steps)), "step": np.tile(steps, len(runs))}
    return table | {name: curves[..., i].ravel() for i, name in enumerate(CURVE_COLUMNS)}


class Results:
    """A study's tables, each a dict of columns, and its policies."""

    def __init__(self, folder: Path, trust: bool = False, builder: "Builder | None" = None) -> None:
        self.folder, self.manifest = folder, Manifest.read(folder)
        self._trust, self._builder = trust, builder
        self._planned = self.manifest.runs()
        self._index = parts.index(folder)
        if max(self._index, default=0) >= len(self._planned):
            raise InputError(f"{folder} is damaged: parts/ holds runs that its manifest lacks.")

    def __repr__(self) -> str:
        return f"<Results: {self.status}>"

    @property
    def finished(self) -> bool:
        return len(self._index) == len(self._planned)

    @property
    def status(self) -> str:
        if self.finished:
            count = len(self._planned)
            return f"{self.folder} holds " + (
                f"all {count:,} runs." if count > 1 else "its one run."
            )
        return f"{self.folder} is unfinished: {len(self._index):,} of {len(self._planned):,} runs."

    def write_tables(self) -> None:
        """Write runs.csv, summary.csv and comparisons.csv into the folder."""
        files.write_csv(self.folder / "runs.csv", self.runs())
        files.write_csv(self.folder / "summary.csv", self.summary())
        files.write_csv(self.folder / "comparisons.csv", self.compare())

    def runs(self) -> Table:
        """A row for each finished run, as in runs.csv."""
        combinations = self.combinations
        if not combinations:
            return as_table([], ["run", "seed", "status", *MEASURES, *DIVERGENCE])

        def joined(columns: Any) -> np.ndarray:
            return np.concatenate(list(columns))

        sizes = [len(c.runs) for c in combinations]
        settings = as_table([c.settings | {"combination": c.number} for c in combinations])
        table = {"run": joined(c.runs for c in combinations)}
        table["seed"] = joined(c.seeds for c in combinations)
        table |= {name: np.repeat(column, sizes) for name, column in settings.items()}
        table["status"] = np.where(joined(c.diverged for c in combinations), "diverged", "ok")
        table |= {name: joined(c.measured[name] for c in combinations) for name in MEASURES}
        table |= {name: joined(getattr(c, name) for c in combinations) for name in DIVERGENCE}
        order = np.argsort(table["run"])
        return {name: column[order] for name, column in table.items()}

    def curves(self) -> Table:
        """A row for each evaluation of each run: run, step, return and the diagnostics."""
        tables = [curve_table(c.runs, c.steps, c.curves) for c in self.combinations]
        if not tables:
            return as_table([], ["run", "step", *CURVE_COLUMNS])
        table = {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
        order = np.argsort(table["run"], kind="stable")
        return {name: column[order] for name, column in table.items()}

    def summary(self) -> Table:
        """A row for each combination, as in summary.csv: counts, and IQMs with 95% intervals."""
        return as_table(self.summary_rows, ["combination", "label"])

    def compare(self, baseline: Any = None) -> Table:
        """Each combination against its baseline, on `auc` and `kept_return`, with a verdict.

        `baseline` is as the flag, such as `"lottery=1"`; by default it is the sweep's own.
        """
        manifest, rows, differences, margins = self.manifest, [], [], []
        marks = manifest.baseline
        if baseline is not None:
            marks = choose_baseline(manifest.combinations, manifest.axes, read_baseline(baseline))
        present = {c.number: c for c in self.combinations}
        pairs = pair_with_baselines(manifest.combinations, manifest.axes, marks)
        bases = set(pairs.values()) if len(manifest.combinations) > 1 else {0}
        for c in (c for c in self.combinations if c.number not in bases):
            base = present.get(pairs.get(c.number, -1))
            row = {"combination": c.number, "label": c.label, "baseline": "", "note": ""}
            row |= c.counts
            if base is not None:
                row["baseline"] = base.label
            elif c.number in pairs:
                row["verdict"] = "no verdict: its baseline has no finished run"
            else:
                row["verdict"] = why_unpaired(c.settings, marks)
            for measure in JUDGED:
                readings, columns = measures.contrast(c, base, measure)
                differences.append(readings)
                margins.append(self.margins[c.settings.task_label])
                rows.append(row | {"measure": measure} | columns)
        tests = sequential.judge(differences, margins, manifest.design.get("max_seeds"))
        judged = [test | row for row, test in zip(rows, tests, strict=True)]
        return as_table(judged, COMPARISON)

    @cached_property
    def margins(self) -> dict[str, sequential.Margin]:
        """By task. They come from the first seeds, so that adding more does not move them."""
        curves: dict[str, list[np.ndarray]] = defaultdict(list)
        for c in self.combinations:
            first = c.returns[:FIRST_SEEDS][~c.diverged[:FIRST_SEEDS]]
            curves[c.settings.task_label] += [first.mean(axis=0)] if len(first) else []
        given = self.manifest.design.get("margin")
        return {task: sequential.Margin.of(own, given) for task, own in curves.items()}

    def best(self) -> Table:
        """A search's winners, as in best.csv."""
        return as_table(searches.read(self.folder / searches.BEST))

    def policy(self, run: int, network: str | int = "kept") -> Policy:
        """A run's `kept` or `final` network, or a snapshot by its number from 0."""
        stored, settings = self.stored(run, network), self.settings(run)
        task = self.manifest.tasks[self._planned[int(run)][0]]
        if stored.diverged:
            warnings.warn(f"Run {run} diverged, so its policy may be meaningless.", stacklevel=2)
        if settings.network in BUILT_IN_NETWORKS:
            return Policy(settings, task, stored)
        from jaxdqn.analysis.playback import forward_of

        return Policy(
            settings, task, stored, forward_of(self.builder(settings).problem(settings), stored)
        )

    def settings(self, run: int) -> Settings:
        """Every setting of a run."""
        if run not in self._index:
            planned = run in range(len(self._planned))
            raise InputError(
                f"{'Not finished:' if planned else 'There is no'} run {run}. {self.status}"
            )
        return self.manifest.combinations[self._planned[int(run)][0]]

    def stored(self, run: int, network: str | int) -> Stored:
        names = ["kept", "final", *range(self.settings(run).snapshots)]
        if network not in names:
            raise InputError(f"Run {run} has the networks {names}, not {network!r}.")
        path, row = self._index[run]
        with parts.reading(path) as part:
            params = part[f"networks_{int(run)}"][names.index(network)]
            if "obs_scaling" in part.files:  # format 1, whose scales were fixed
                fixed = [0, 1 / part["reward_scale"][row], np.inf]
                scales = np.concatenate(
                    [*part["obs_scaling"][row], fixed], dtype=np.float32, casting="same_kind"
                )
            else:
                scales = part[f"scales_{int(run)}"][names.index(network)]
            close_ups = "close_ups" in self.manifest.tasks[self._planned[int(run)][0]]
            return Stored(params, named_scales(scales, close_ups), bool(part["diverged"][row]))

    def builder(self, settings: Settings) -> "Builder":
        """What rebuilds the task and network of `settings`, which may mean running their code."""
        from jaxdqn.loading.builder import Builder

        named = [settings[name] for name in CODE_SETTINGS if is_reference(settings[name])]
        foreign = [name for name in named if name != "jaxdqn.articles:speed_potential"]
        if foreign and not self._trust:
            raise InputError(
                f"This would run {', '.join(foreign)}, which {self.folder} names. If you trust "
                "that code, say so with trust=True or --trust."
            )
        self._builder = self._builder or Builder(
            {},
            {
                c.identity: x
                for c, x in zip(self.manifest.combinations, self.manifest.tasks, strict=True)
            },
        )
        self._builder.problem(settings)
        if changed := changed_code(self.manifest.code, self._builder.fingerprints):
            raise InputError(f"The code of {changed} has changed since {self.folder} was trained.")
        return self._builder

    @cached_property
    def summary_rows(self) -> list[dict[str, Any]]:
        rows = [
            {"combination": c.number, "label": c.label} | c.settings | c.counts
            for c in self.combinations
        ]
        by_size: dict[int, list[Any]] = defaultdict(list)
        for row, c in zip(rows, self.combinations, strict=True):
            sound = c.returns[~c.diverged]
            row |= {"scored": len(sound), "auc_steps": c.auc_steps}
            row["still_rising"] = measures.still_rising(sound, c.steps)
            by_size[len(sound)] += [(row, name, c.counted(name)) for name in MEASURES]
        for cells in by_size.values():
            intervals = stats.iqm_interval(np.array([samples for *_, samples in cells]))
            for (row, name, _), (iqm, low, high) in zip(cells, intervals.T.tolist(), strict=True):
                row |= {f"{name}_iqm": iqm, f"{name}_low": low, f"{name}_high": high}
        return rows

    @cached_property
    def combinations(self) -> list[Combination]:
        """Those with any finished run."""
        members: dict[int, dict[int, Any]] = defaultdict(dict)
        for path in sorted({path for path, _ in self._index.values()}):
            with parts.reading(path) as part:
                columns = [part[name] for name in ("run", "diverged", "test_returns", "curve")]
                unknown = np.full(len(columns[0]), -1)  # as in parts from before 0.3.0
                columns += [part[name] if name in part.files else unknown for name in DIVERGENCE]
            for row in zip(*columns, strict=True):
                combination, seed = self._planned[row[0]]
                members[combination][seed] = row
        schedules = defaultdict(set)
        for settings in self.manifest.combinations:
            schedules[settings.task_label].add(Schedule.of(settings))
        common = {
            task: measures.common_steps(sorted(map(_eval_steps, own), key=tuple))
            for task, own in schedules.items()
        }
        return [self._measure(number, members[number], common) for number in sorted(members)]

    @cached_property
    def label_names(self) -> list[str]:
        return label_names(self.manifest.combinations, self.manifest.axes)

    def _measure(
        self, number: int, by_seed: dict[int, Any], common: dict[str, np.ndarray]
    ) -> Combination:
        settings, seeds = self.manifest.combinations[number], sorted(by_seed)
        columns = map(np.array, zip(*map(by_seed.get, seeds), strict=True))
        runs, diverged, tests, curves, when, why = columns
        steps, at = _eval_steps(Schedule.of(settings)), common[settings.task_label]
        curves[(when[:, None] >= 0) & (when[:, None] <= np.arange(len(steps))), 0] = np.nan
        returns = np.where(diverged[:, None], np.nan, curves[..., 0].astype(float))
        solved = returns >= (np.nan if settings.solved_at is None else settings.solved_at)
        measured = {
            "final_return": tests[:, 1].astype(float),
            "kept_return": tests[:, 0].astype(float),
            "auc": measures.auc(returns, steps, at)[0],
            "steps_to_solve": np.where(solved.any(axis=1), steps[solved.argmax(axis=1)], np.nan),
        }
        return Combination(
            number=number,
            label=settings.label(self.label_names),
            settings=settings,
            runs=runs,
            seeds=np.array(seeds),
            diverged=diverged,
            diverged_at=np.where(when < 0, np.nan, steps[when.clip(0, len(steps) - 1)]),
            diverged_why=np.array([dict(enumerate(CAUSES)).get(i) for i in why], object),
            steps=steps,
            curves=curves,
            auc_steps=int(at[-1]) if len(at) else None,
            measured={name: np.where(diverged, np.nan, x) for name, x in measured.items()},
        )


def _eval_steps(schedule: Schedule) -> np.ndarray:
    return np.array(schedule.eval_steps)
