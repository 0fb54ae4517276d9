"""A results folder, read back as tables and policies."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxdqn.errors import InputError
from jaxdqn.host import stats
from jaxdqn.host.policy import Policy, Stored
from jaxdqn.settings.baseline import choose_baseline, pair_with_baselines
from jaxdqn.settings.config import CODE_SETTINGS, Settings
from jaxdqn.settings.measures import CURVE_COLUMNS, JUDGED, MEASURES
from jaxdqn.settings.schedule import Schedule
from jaxdqn.settings.sources import read_baseline
from jaxdqn.settings.values import is_reference
from jaxdqn.store import parts
from jaxdqn.store.files import Table, as_table
from jaxdqn.store.manifest import Manifest, changed_code

if TYPE_CHECKING:
    from jaxdqn.host.builder import Builder

COMPARISON = ("combination", "label", "baseline", "measure", "seeds", "solved", "diverged")


class Combination(NamedTuple):
    """The finished runs of one combination, by seed."""

    number: int
    label: str
    settings: Settings
    runs: np.ndarray  # [seeds]
    seeds: np.ndarray
    diverged: np.ndarray
    steps: np.ndarray  # [evals]
    curves: np.ndarray  # [seeds, evals, CURVE_COLUMNS]
    measured: dict[str, np.ndarray]  # NaN where a run diverged, or never solved the task
    counted: dict[str, np.ndarray]  # what statistics use, with those runs counting against it

    @property
    def counts(self) -> dict[str, Any]:
        solved = int(np.isfinite(self.measured["steps_to_solve"]).sum())
        return {
            "seeds": len(self.seeds),
            "solved": None if self.settings.solved_at is None else solved,
            "diverged": int(self.diverged.sum()),
        }


def curve_table(runs: Any, steps: Any, curves: np.ndarray) -> Table:
    """[runs, evals, CURVE_COLUMNS] as a long table."""
    table = {"run": np.repeat(runs, len(steps)), "step": np.tile(steps, len(runs))}
    return table | {name: curves[..., i].ravel() for i, name in enumerate(CURVE_COLUMNS)}


def load(folder: str | PathLike[str], *, trust: bool = False) -> "Results":
    """Open a results folder. Code that it names is run only with `trust=True`."""
    results = Results(Path(folder), trust)
    if not results.finished:
        warnings.warn(results.status, stacklevel=2)
    return results


class Results:
    """A study's results. Each table is a dict of columns, which `pandas.DataFrame` takes."""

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
            return f"{self.folder} holds all {len(self._planned):,} runs."
        return f"{self.folder} is unfinished: {len(self._index):,} of {len(self._planned):,} runs."

    def runs(self) -> Table:
        """A row for each finished run, as in runs.csv."""
        combinations = self.combinations
        if not combinations:
            return as_table([], ["run", "seed", "status", *MEASURES])

        def joined(columns: Any) -> np.ndarray:
            return np.concatenate(list(columns))

        sizes = [len(c.runs) for c in combinations]
        settings = as_table([c.settings | {"combination": c.number} for c in combinations])
        table = {"run": joined(c.runs for c in combinations)}
        table["seed"] = joined(c.seeds for c in combinations)
        table |= {name: np.repeat(column, sizes) for name, column in settings.items()}
        table["status"] = np.where(joined(c.diverged for c in combinations), "diverged", "ok")
        table |= {name: joined(c.measured[name] for c in combinations) for name in MEASURES}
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
        manifest, rows, differences = self.manifest, [], []
        marks = manifest.baseline
        if baseline is not None:
            marks = choose_baseline(manifest.combinations, manifest.axes, read_baseline(baseline))
        present = {c.number: c for c in self.combinations}
        for i, j in pair_with_baselines(manifest.combinations, manifest.axes, marks).items():
            if i in present and j in present:
                c, base = present[i], present[j]
                _, own, other = np.intersect1d(c.seeds, base.seeds, return_indices=True)
                nothing = c.diverged[own].all() and base.diverged[other].all()
                for measure in JUDGED:
                    difference = c.counted[measure][own] - base.counted[measure][other]
                    differences.append(difference * np.nan if nothing else difference)
                    row = {"combination": i, "label": c.label, "baseline": base.label}
                    rows.append(row | {"measure": measure} | c.counts | {"seeds": len(own)})
        judged = [row | test for row, test in zip(rows, stats.judge(differences), strict=True)]
        return as_table(judged, [*COMPARISON, *stats.Paired._fields, "p_holm", "verdict"])

    def policy(self, run: int, network: str | int = "kept") -> Policy:
        """A run's `kept` or `final` network, or a snapshot by its number from 0."""
        stored, settings = self.stored(run, network), self.settings(run)
        task = self.manifest.tasks[self._planned[int(run)][0]]
        if stored.diverged:
            warnings.warn(f"Run {run} diverged, so its policy may be meaningless.", stacklevel=2)
        if settings.network == "mlp":
            return Policy(settings, task, stored)
        own = self.builder(settings).problem(settings).network
        weights = own.unflatten(stored.params)  # type: ignore[arg-type]
        return Policy(settings, task, stored, lambda obs: own.q_values(weights, obs).T)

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
            scales = part["obs_scaling"][row], float(part["reward_scale"][row])
            return Stored(params, *scales, bool(part["diverged"][row]))

    def builder(self, settings: Settings) -> "Builder":
        """What rebuilds the task and network of `settings`, which may mean running their code."""
        from jaxdqn.host.builder import Builder

        named = [settings[name] for name in CODE_SETTINGS if is_reference(settings[name])]
        foreign = [name for name in named if name != "jaxdqn.articles:speed_potential"]
        if foreign and not self._trust:
            raise InputError(
                f"This would run {', '.join(foreign)}, which {self.folder} names. If you trust "
                "that code, say so with trust=True or --trust."
            )
        self._builder = self._builder or Builder({})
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
            by_size[len(c.seeds)] += [(row, name, c.counted[name]) for name in MEASURES]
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
            for row in zip(*columns, strict=True):
                combination, seed = self._planned[row[0]]
                members[combination][seed] = row
        found = [self._measure(number, members[number]) for number in sorted(members)]
        for env in {c.settings.env for c in found}:
            _count_failures([c for c in found if c.settings.env == env])
        return found

    def _measure(self, number: int, by_seed: dict[int, Any]) -> Combination:
        settings, seeds = self.manifest.combinations[number], sorted(by_seed)
        runs, diverged, tests, curves = map(np.array, zip(*map(by_seed.get, seeds), strict=True))
        steps, returns = np.array(Schedule.of(settings).eval_steps), curves[..., 0].astype(float)
        solved = returns >= (np.nan if settings.solved_at is None else settings.solved_at)
        measured = {
            "final_return": tests[:, 1].astype(float),
            "kept_return": tests[:, 0].astype(float),
            "auc": returns.mean(axis=1),
            "steps_to_solve": np.where(solved.any(axis=1), steps[solved.argmax(axis=1)], np.nan),
        }
        measured = {name: np.where(diverged, np.nan, x) for name, x in measured.items()}
        label = settings.label(self.manifest.axes)
        return Combination(
            number, label, settings, runs, np.array(seeds), diverged, steps, curves, measured, {}
        )


def _count_failures(combinations: Sequence[Combination]) -> None:
    """An unsolved run counts as all its steps, and a diverged one as the task's worst value."""
    for name in MEASURES:
        values = np.concatenate([c.measured[name] for c in combinations])
        worst = np.nan if np.isnan(values).all() else np.nanmin(values)
        for c in combinations:
            if name == "steps_to_solve":
                worst = np.nan if c.settings.solved_at is None else c.steps[-1]
            c.counted[name] = np.where(np.isnan(c.measured[name]), worst, c.measured[name])
