"""A sweep from start to end: plan it, claim the folder, train what is missing, and sum up."""

import math
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxdqn.analysis import sequential, stats
from jaxdqn.errors import InputError
from jaxdqn.jobs.training import Workshop
from jaxdqn.running import cluster
from jaxdqn.running.machine import jax_settings
from jaxdqn.running.plan import size_in_words
from jaxdqn.settings.baseline import pair_with_baselines
from jaxdqn.settings.config import Config
from jaxdqn.store import files, folder, parts
from jaxdqn.store.manifest import Manifest
from jaxdqn.views.console import Screen
from jaxdqn.views.results import Results
from jaxdqn.views.sections import sections
from jaxdqn.views.task_notes import task_notes


class Sweep:
    """Making one checks everything that can be checked without compiling, and writes nothing."""

    def __init__(self, config: Config, screen: Screen, shop: Workshop | None = None) -> None:
        self.screen, self.shop = screen, shop or Workshop(config)
        self.study = self.shop.prepare(config)
        self.builder, self.machine = self.shop.builder, self.shop.machine
        options = self.study.options
        self.share = cluster.share(options["shard"], self.shop.place)
        self.folder = Path(options["out"]).expanduser() if options["out"] else None
        if self.share[1] > 1 and self.folder is None:
            raise InputError(cluster.NEEDS_OUT)
        if "max_seeds" in self.study.design:
            cluster.require_alone("--seeds auto", self.share)

        self.manifest = self.shop.describe(self.study)
        old, grown = (
            folder.merged(self.folder, self.manifest) if self.folder else (None, self.manifest)
        )
        groups = self.shop.plan(grown, self.folder, self.share)
        screen.grid(self.study)
        for sentence in task_notes(self.study, self.manifest.tasks):
            screen.say(sentence)
        if old:
            screen.say(Results(self.folder).status)  # type: ignore[arg-type]
            if groups and (old.versions, old.device) != (grown.versions, grown.device):
                screen.say(
                    f"Its runs so far were trained on {old.device} with jaxdqn "
                    f"{old.versions['jaxdqn']} and JAX {old.versions['jax']}; "
                    "new ones may differ from those in rounding."
                )
        if self.share[1] > 1:
            screen.say("This process has the share {}/{}.".format(*self.share))
        count = sum(len(g.runs) for g in groups)
        screen.say(
            f"To train: {count:,} run{'s' * (count != 1)} in {len(groups)} compiled "
            f"group{'s' * (len(groups) != 1)}, on {self.machine.name}."
        )
        self.groups = groups

    def print_plan(self) -> None:
        self.screen.table(
            ["group", "runs", "at once", "steps a run", "memory", "results on disk", "checkpoints"],
            (
                [str(i), *(f"{n:,}" for n in (len(g.runs), g.workers * g.width, g.env_steps))]
                + [size_in_words(n) for n in (g.memory, g.results_bytes, g.checkpoint_bytes)]
                for i, g in enumerate(self.groups)
            ),
        )
        self.screen.say(f"Free memory: {size_in_words(self.machine.device_memory)}.")

    def run(
        self,
        callback: Callable[[files.Table], Any] | None = None,
        command: str | None = None,
        before_report: Callable[[Results], None] = lambda results: None,
        trained_before: int = 0,
    ) -> Results:
        """`trained_before` counts updates made elsewhere, which enlarge the audit's budget."""
        with jax_settings(self.machine):
            self.shop.try_out(self.groups)
            if self.study.options["report"] and self.share[1] == 1:
                self.shop.chores.append(self._ready_report)
            out = self.folder = self.folder or folder.fresh()
            self.screen.say(f"Results folder: {out}")
            repeat = f"python -m jaxdqn.sweep --config {shlex.quote(str(out / folder.CONFIG))}"
            new = replace(self.manifest, command=command or repeat)
            with folder.claim(out, new, self.study.to_toml(out), self.share) as manifest:
                stage: Manifest | None = manifest
                while stage:
                    self.shop.train(
                        self.shop.plan(stage, out, self.share), out, self.screen, callback
                    )
                    stage = self._next_stage(out) if "max_seeds" in manifest.design else None
                return self._sum_up(out, before_report, trained_before)

    def _next_stage(self, out: Path) -> Manifest | None:
        """With the next look's seeds for the comparisons that are still open; None if none is."""
        results, first = Results(out), self.study.seeds.start
        manifest, looks = results.manifest, sequential.looks(results.manifest.design["max_seeds"])
        pairs = pair_with_baselines(manifest.combinations, manifest.axes, manifest.baseline)
        rows = files.as_rows(results.compare())
        still = [
            row for row in rows if row["verdict"] == stats.UNCLEAR and row["seeds"] < looks[-1]
        ]
        if not still:
            return None
        for row in still:
            seeds = range(first, first + next(n for n in looks if n > row["seeds"]))
            for c in (pairs[row["combination"]], row["combination"]):
                manifest = manifest.including(manifest.combinations[c], manifest.tasks[c], seeds)
        more = len(manifest.runs()) - len(results.manifest.runs())
        self.screen.say(f"{len(still)} of {len(rows)} comparisons are open: {more:,} more runs.")
        with folder.exclusive(out):
            manifest.write(out)
        return manifest

    def _sum_up(
        self, out: Path, before_report: Callable[[Results], None], trained_before: int
    ) -> Results:
        """Bring the manifest up to date. The last process to end writes the tables and report."""
        with folder.exclusive(out):
            stored = Manifest.read(out)
            forms = list(dict.fromkeys([*stored.compiled_as, *self.shop.compiled_as]))
            replace(stored, timing=parts.timing(out), compiled_as=forms).write(out)
            results = Results(out, trust=True, builder=self.builder)
            if not results.finished:
                self.screen.say(f"This share is done. {results.status} The last one completes it.")
                return results
            folder.tidy(out)
            results.write_tables()
            before_report(results)
            left = self._report(results, trained_before) if self.study.options["report"] else []
        self.screen.closing(results, left, self.study.options["report"])
        return results

    def _ready_report(self) -> None:
        """What the report needs and no result decides."""
        from jaxdqn.analysis import playback
        from jaxdqn.views import page  # noqa: F401  (matplotlib is slow to import)

        for group in self.groups[:1]:
            playback.rehearse(group.trainer, group.state.record.kept)

    def _report(self, results: Results, trained_before: int) -> list[str]:
        """The animation, the audit and the page. Returns what is left for the user to run."""
        from jaxdqn.analysis.playback import Player
        from jaxdqn.views import animation, page  # matplotlib is slow to import

        for name, task in zip(page.ANIMATIONS, sections(results), strict=False):
            scores = [
                x for c in task.ranked for x in zip(c.measured["kept_return"], -c.runs, strict=True)
            ]
            if not (sound := [pair for pair in scores if math.isfinite(pair[0])]):
                continue
            try:
                gif = animation.playing(Player(results, -int(max(sound)[1])))
                files.write_bytes(results.folder / name, gif)
            except InputError as error:  # a fault in a drawing must not cost the report
                self.screen.say(f"The report has no animation. {error}")
        left = []
        if any(c.shaping != "none" for c in results.manifest.combinations):
            from jaxdqn.jobs import auditing  # scipy.sparse is slow to import

            left = auditing.within_sweep(results, self.builder, self.machine, trained_before)
        page.write(results)
        return left
