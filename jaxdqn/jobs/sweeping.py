"""A sweep from start to end: plan it, claim the folder, train what is missing, and sum up."""

import platform
import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from jaxdqn.analysis.results import Results
from jaxdqn.errors import InputError
from jaxdqn.loading.builder import prepare
from jaxdqn.running import cluster
from jaxdqn.running.machine import Machine, jax_settings
from jaxdqn.running.plan import Group, Run, make_plan, size_in_words
from jaxdqn.running.runner import Job, Runner
from jaxdqn.settings.config import Config
from jaxdqn.store import files, folder, parts
from jaxdqn.store.checkpoints import Checkpoints
from jaxdqn.store.manifest import Manifest
from jaxdqn.views.console import Meter, Screen
from jaxdqn.views.task_notes import task_notes

LIBRARIES = ("jaxdqn", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


class Sweep:
    """Making one checks everything that can be checked without compiling, and writes nothing."""

    def __init__(self, config: Config, screen: Screen) -> None:
        self.screen = screen
        self.study, self.builder = prepare(config)
        options = self.study.options
        self.machine = Machine.find(options["device"])
        self.share = cluster.share(options["shard"])
        self.folder = Path(options["out"]).expanduser() if options["out"] else None
        if self.share[1] > 1 and self.folder is None:
            raise InputError(cluster.NEEDS_OUT)
        self._plans: dict[tuple[int, ...], list[Group]] = {}

        self.manifest = self._describe()
        old, grown = (
            folder.merged(self.folder, self.manifest) if self.folder else (None, self.manifest)
        )
        groups = self._plan(grown)
        self._require_disk(groups)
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
        self, callback: Callable[[files.Table], Any] | None = None, command: str | None = None
    ) -> Results:
        study, options = self.study, self.study.options
        with jax_settings(self.machine):
            for settings in {
                id(r.settings): r.settings for g in self.groups for r in g.runs
            }.values():
                self.builder.try_out(settings)
            out = self.folder = self.folder or folder.fresh()
            self.screen.say(f"Results folder: {out}")
            repeat = f"python -m jaxdqn.sweep --config {shlex.quote(str(out / folder.CONFIG))}"
            new = replace(self.manifest, command=command or repeat)
            with folder.claim(out, new, study.to_toml(out), self.share) as manifest:
                groups = self._plan(manifest)
                numbers = (run.number for group in groups for run in group.runs)
                checkpoints = Checkpoints(out, numbers, self.screen.say)
                with Meter(self.screen, sum(len(g.runs) * g.env_steps for g in groups)) as meter:
                    job = Job(
                        out,
                        self.machine,
                        self.builder.hyper,
                        checkpoints,
                        options["checkpoint_every"],
                        meter,
                        callback,
                    )
                    for group in groups:
                        Runner(group, job).train()
                return self._sum_up(out)

    def _describe(self) -> Manifest:
        study = self.study
        tasks = [self.builder.facts(settings) for settings in study.combinations]
        return Manifest(
            command="",
            combinations=study.combinations,
            tasks=tasks,
            axes=study.axes,
            baseline=study.baseline,
            blocks=[[i, study.seeds.start, len(study.seeds)] for i in range(len(tasks))],
            code=self.builder.fingerprints,
            versions={"python": platform.python_version()} | {x: version(x) for x in LIBRARIES},
            device=self.machine.name,
        )

    def _plan(self, manifest: Manifest) -> list[Group]:
        """This process's share of the runs that are not yet stored."""
        stored, (index, count) = parts.index(self.folder) if self.folder else {}, self.share
        runs = [
            Run(number, seed, manifest.combinations[combination])
            for number, (combination, seed) in enumerate(manifest.runs())
            if number % count == index and number not in stored
        ]
        # Planned before the folder is locked and again after; it has seldom changed between.
        key = (*(run.number for run in runs), *(x for block in manifest.blocks for x in block))
        if key not in self._plans:
            self._plans[key] = make_plan(runs, self.builder, self.machine)
        return self._plans[key]

    def _require_disk(self, groups: list[Group]) -> None:
        path = (self.folder or Path()).absolute()
        free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
        if (need := sum(group.results_bytes for group in groups)) > free:
            raise InputError(
                f"The results need {size_in_words(need)}, and the disk of --out is too full: "
                f"{size_in_words(free)} is free."
            )

    def _sum_up(self, out: Path) -> Results:
        """Bring the manifest up to date. The last process to end writes the tables and report."""
        with folder.exclusive(out):
            replace(Manifest.read(out), timing=parts.timing(out)).write(out)
            results = Results(out, trust=True, builder=self.builder)
            if not results.finished:
                self.screen.say(f"This share is done. {results.status} The last one completes it.")
                return results
            folder.tidy(out)
            results.write_tables()
            left = self._report(results) if self.study.options["report"] else []
        self.screen.closing(results, left, self.study.options["report"])
        return results

    def _report(self, results: Results) -> list[str]:
        """The animation, the audit and the page. Returns what is left for the user to run."""
        from jaxdqn.analysis.playback import Player
        from jaxdqn.jobs import auditing
        from jaxdqn.views import animation, page  # matplotlib is slow to import

        runs = results.runs()
        if (runs["status"] == "ok").any():
            best = int(runs["run"][np.nanargmax(runs["kept_return"])])
            try:
                gif = animation.playing(Player(results, best))
                files.write_bytes(results.folder / page.ANIMATION, gif)
            except InputError as error:  # a fault in a drawing must not cost the report
                self.screen.say(f"The report has no animation. {error}")
        left = auditing.within_sweep(results, self.builder, self.machine)
        page.write(results)
        return left
