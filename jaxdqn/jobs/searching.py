"""A search from start to end: try candidates, race the best, and confirm the winners on new seeds.

The trials are a study of their own in trials/. The confirmation is an ordinary sweep in the folder.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxdqn.analysis import sequential, stats, surface
from jaxdqn.errors import InputError, flag
from jaxdqn.jobs import auditing
from jaxdqn.jobs.sweeping import Sweep
from jaxdqn.jobs.training import Workshop
from jaxdqn.running import cluster
from jaxdqn.running.machine import jax_settings
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Config
from jaxdqn.settings.schedule import Schedule
from jaxdqn.settings.space import OWN_SEEDS, Point, Space, Spending, as_case
from jaxdqn.settings.study import complete
from jaxdqn.store import audits, files, folder, parts, searches
from jaxdqn.store.manifest import Manifest, changed_code
from jaxdqn.views import search_text
from jaxdqn.views.console import Screen
from jaxdqn.views.results import Results

BATCH = 8  # candidates asked for at once
FRESH_SEEDS = 1_000_000  # the confirmation's seeds start this far beyond the search's
MOST_SEEDS = 1024  # of a finalist
MEASURES = ("auc", "kept_return", "final_return")


def _best_first(scored: Iterable[tuple[float, Point]]) -> list[Point]:
    return [point for _, point in sorted(scored, key=lambda pair: -pair[0])]


class Search:
    """Making one checks everything that can be checked without compiling, and writes nothing."""

    def __init__(
        self, config: Config, budget: int, measure: str, for_each: str | None, screen: Screen
    ) -> None:
        if measure not in MEASURES:
            raise InputError(f"--measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
        if config.seeds is not None or config.max_seeds is not None:
            raise InputError(OWN_SEEDS)
        cluster.require_alone("A search", cluster.share(None, cluster.launched()))
        self.shop = Workshop(config, searching=True)
        self.study = self.shop.prepare(config, searching=True)  # every corner of the space
        builder = self.shop.builder
        self.space, options = Space.of(self.study, for_each), self.study.options
        self.spending = Spending.of(budget, len(self.space.arms))
        self.measure, self.screen = measure, screen
        self.offsets: dict[Any, int] = {}  # of a candidate's first seed
        self.folder = Path(options["out"]).expanduser() if options["out"] else None
        self.design = {"measure": measure, "budget": budget, "for_each": for_each}
        self.design |= {"first_seed": options["first_seed"], "space": self.study.to_toml(None)}
        self.empty = replace(
            self.shop.describe(self.study),
            combinations=[],
            tasks=[],
            blocks=[],
            design={"search": self.design},
        )
        self.shop.plan(self.shop.describe(self.study), None)
        if baseline := self.space.baseline():
            settings = complete(baseline, builder, options["tuned"])
            builder.problem(settings)
            for name in [name for name in self.space.marks if settings.get(name) is None]:
                raise InputError(f"--baseline {name} has no effect with the other settings.")

    def run(self, command: str | None = None) -> Results:
        out = self.folder = self.folder or folder.fresh("search-")
        self.trials, self.manifest = out / searches.FOLDER, self._resumed(out)
        self.screen.say(f"Results folder: {out}\n{search_text.plan(self.space, self.spending)}")
        with jax_settings(self.shop.machine), folder.holding(self.trials, (0, 1)):
            tried = [self._explore(arm) for arm in self.space.arms]
            winners = [self._race(*pair) for pair in zip(self.space.arms, tried, strict=True)]
            replace(self.manifest, timing=parts.timing(self.trials)).write(self.trials)
            folder.tidy(self.trials)
            rows = [self._row(point) for points in tried for point in points]
            files.write_csv(out / searches.TRIALS, files.as_table(rows))
            return self._confirm(out, winners, command)

    def _resumed(self, out: Path) -> Manifest:
        if not (out / searches.FOLDER / "manifest.json").exists():
            if folder.is_taken(out):
                raise InputError(
                    f"{out} holds something other than this search. Use another --out."
                )
            return self.empty
        old = Manifest.read(out / searches.FOLDER)
        for name, value in self.design.items():
            if old.design.get("search", {}).get(name) != value:
                what = "settings" if name == "space" else flag(name)
                raise InputError(f"{out} holds a search with other {what}. Use another --out.")
        if changed := changed_code(old.code, self.empty.code):
            raise InputError(
                f"The code of {changed} has changed since {out} began. Use another --out."
            )
        return replace(old, code=self.empty.code)

    def _settings(self, point: Point) -> Settings:
        return complete(self.space.fixed | point, self.shop.builder, self.study.options["tuned"])

    def _train(self, wanted: list[tuple[Point, int]]) -> list[np.ndarray]:
        """The scores of each point's first so many seeds; -inf for a run that diverged."""
        settings = [self._settings(point) for point, _ in wanted]
        for s, (_, count) in zip(settings, wanted, strict=True):
            first = self.study.seeds.start + self.offsets.get(s.identity, 0)
            self.manifest = self.manifest.including(
                s, self.shop.builder.facts(s), range(first, first + count)
            )
        self.manifest.write(self.trials)
        self.shop.try_out(groups := self.shop.plan(self.manifest, self.trials))
        self.shop.train(groups, self.trials, Screen(quiet=True))
        self.results = Results(self.trials)
        self.scores = {
            c.settings.identity: np.nan_to_num(c.own(self.measure), nan=-np.inf)
            for c in self.results.combinations
        }
        return [self.scores[s.identity][:n] for s, (_, n) in zip(settings, wanted, strict=True)]

    def _explore(self, arm: Point) -> list[Point]:
        """Distinct candidates, the most promising first. A resumed search asks for the same."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        count, found = self.spending.candidates, dict[Any, tuple[float, Point]]()
        if points := [arm | point for point in self.space.listed(count)]:
            for point, (score,) in zip(points, self._train([(p, 1) for p in points]), strict=True):
                found[self._settings(point).identity] = score, point
            self.screen.say(f"{search_text.arm(arm)}All {len(found)} candidates tried.")
            return _best_first(found.values())
        sampler = optuna.samplers.TPESampler(
            seed=self.study.seeds.start, n_startup_trials=max(BATCH, count // 6), constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        while len(found) < count and len(study.get_trials(deepcopy=False)) < 2 * count:
            trials = [study.ask() for _ in range(min(BATCH, count - len(found)))]
            points = [arm | self.space.suggest(trial) for trial in trials]
            keys = [self._settings(point).identity for point in points]
            if new := {k: p for k, p in zip(keys, points, strict=True) if k not in found}:
                # Seeds of their own, or the search would find what suits one seed.
                for i, key in enumerate(new, len(found)):
                    self.offsets[key] = i % (FRESH_SEEDS // MOST_SEEDS) * MOST_SEEDS
                scores = self._train([(point, 1) for point in new.values()])
                found |= {k: (x[0], new[k]) for k, x in zip(new, scores, strict=True)}
                self.screen.say(f"{search_text.arm(arm)}{len(found)} of {count} candidates tried.")
            for trial, key in zip(trials, keys, strict=True):
                study.tell(trial, found[key][0])
        ranked, most = _best_first(found.values()), surface.MAX_POINTS
        own = np.array([found[self._settings(point).identity][0] for point in ranked[:most]])
        smooth = surface.smoothed(np.array(list(map(self.space.place, ranked[:most]))), own)
        return _best_first(zip(smooth.tolist(), ranked, strict=False)) + ranked[most:]

    def _race(self, arm: Point, points: list[Point]) -> Point:
        """Halve the finalists in rounds. Within the margin, one that keeps the optimum wins."""
        spending = self.spending.having_tried(len(points))
        sound = [p for p in points if np.isfinite(self.scores[self._settings(p).identity][0])]
        if not sound:
            raise InputError(
                f"{search_text.arm(arm)}Every candidate diverged, so there is no winner; "
                f"see {self.trials}. Try ranges with a smaller --lr or smaller weights."
            )
        left, ranked = spending.racing, sound[: spending.finalists]
        seeds, means, alive = 1, {}, list(range(len(ranked)))
        while len(alive) > 1:
            more = left // math.ceil(math.log2(len(alive))) // len(alive)
            more = min(more, MOST_SEEDS - seeds)
            seeds, left = seeds + more, left - more * len(alive)
            self.screen.say(f"{search_text.arm(arm)}Racing the best {len(alive)} on {seeds} seeds.")
            for i, scores in zip(
                alive, self._train([(ranked[i], seeds) for i in alive]), strict=True
            ):
                means[i] = stats.iqm(scores) if np.isfinite(scores).all() else -math.inf
            alive = sorted(alive, key=lambda i: -means[i])[: (len(alive) + 1) // 2]

        (best,), settings = alive, [self._settings(point) for point in ranked]
        curves = [
            c.returns[0]
            for c in self.results.combinations
            if c.settings in settings and not c.divergence
        ]
        margin = sequential.Margin.of(curves, self.study.options["margin"]).size
        close = [
            i
            for i in sorted(means, key=lambda i: -means[i])
            if i != best and means[i] > means[best] - margin
        ]
        if not close:
            return ranked[best]
        order = [best, *close]
        # Not the folder's count, which is further on in a resumed search.
        work = Schedule.of(settings[best]).updates * (spending.candidates + spending.racing)
        verdicts = auditing.verdicts(
            [settings[i] for i in order], self.shop.builder, self.shop.machine, work
        )
        kept = (i for i, x in zip(order, verdicts, strict=True) if x.startswith(audits.PRESERVES))
        return ranked[next(kept, best)]

    def _row(self, point: Point) -> dict[str, Any]:
        settings = self._settings(point)
        scores = self.scores[settings.identity]
        score = float(stats.iqm(scores)) if np.isfinite(scores).all() else math.nan
        return {name: settings.get(name) for name in point} | {"seeds": len(scores), "score": score}

    def _confirm(self, out: Path, winners: list[Point], command: str | None) -> Results:
        options, fixed = self.study.options, self.space.fixed
        cases = [fixed | point for point in winners]
        marks = self.space.marks
        if baseline := self.space.baseline():
            cases.insert(0, baseline)
            # The first case is the baseline, unless another has no shaping.
            shapings = [self._settings(case).shaping for case in cases]
            marks = {"shaping": shapings[0]} if shapings[0] != shapings[1] == "none" else {}
        config = Config(
            env=fixed.get("env", "mountain_car"),
            case=[as_case(case, self.shop.builder, options["tuned"]) for case in cases],
            seeds=self.spending.confirming,
            first_seed=options["first_seed"] + FRESH_SEEDS,
            **{name: options[name] for name in ("tuned", "margin", "report")},
            baseline=marks or None,
            out=out,
        )
        self.screen.say(
            f"Confirming on {self.spending.confirming} seeds that the search never used."
        )
        sweep = Sweep(config, self.screen, self.shop)
        searched = [name for point in winners for name in point]  # so that labels show them all
        sweep.manifest = replace(
            sweep.manifest, axes=[*dict.fromkeys(sweep.manifest.axes + searched)]
        )
        trained = auditing.updates_of(self.manifest)
        finish: Callable[[Results], None] = partial(self._write_best, winners=winners, sweep=sweep)
        return sweep.run(command=command, before_report=finish, trained_before=trained)

    def _write_best(self, results: Results, winners: list[Point], sweep: Sweep) -> None:
        rows = []
        for point in winners:
            settings = self._settings(point)
            c, summary = next(
                pair
                for pair in zip(results.combinations, results.summary_rows, strict=True)
                if pair[0].settings == settings
            )
            score, low, high = stats.iqm_t_interval(c.counted(self.measure))
            row = {
                "label": c.label,
                **settings,
                "measure": self.measure,
                "score": score,
                "low": low,
                "high": high,
            }
            rows.append(row | {"seeds": summary["seeds"], "diverged": summary["diverged"]})
        files.write_csv(results.folder / searches.BEST, files.as_table(rows))
        cases = sweep.study.source.cases[-len(winners) :]
        options = sweep.study.source.options if len(winners) > 1 else {}  # for the baseline
        only = replace(
            sweep.study,
            combinations=[self._settings(point) for point in winners],
            source=replace(sweep.study.source, cases=cases, options=options),
        )
        files.write_bytes(results.folder / searches.CONFIG, only.to_toml(results.folder).encode())
