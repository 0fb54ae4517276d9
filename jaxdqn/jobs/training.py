"""Training the runs that a folder's manifest lists and its parts lack."""

import platform
import shutil
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxdqn.errors import InputError
from jaxdqn.loading.builder import Builder
from jaxdqn.running.machine import Machine
from jaxdqn.running.plan import Group, Run, make_plan, size_in_words
from jaxdqn.running.runner import Job, Runner
from jaxdqn.settings.study import Study
from jaxdqn.store import files, parts
from jaxdqn.store.checkpoints import Checkpoints
from jaxdqn.store.manifest import Manifest
from jaxdqn.views.console import Meter, Screen

LIBRARIES = ("jaxdqn", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


class Workshop:
    """What the stages of a job share: the checked code, the machine and the programs."""

    def __init__(self, builder: Builder, options: dict[str, Any]) -> None:
        self.builder, self.machine = builder, Machine.find(options["device"])
        self.checkpoint_every = options["checkpoint_every"]
        self._sizes: dict[Any, Any] = {}
        self._programs: dict[Any, Any] = {}

    def describe(self, study: Study) -> Manifest:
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
            design=study.design,
        )

    def plan(
        self, manifest: Manifest, out: Path | None, share: tuple[int, int] = (0, 1)
    ) -> list[Group]:
        """A process's share of the runs that are not yet stored. Refuses what cannot fit."""
        stored = parts.index(out) if out else {}
        runs = [
            Run(number, seed, manifest.combinations[combination])
            for number, (combination, seed) in enumerate(manifest.runs())
            if number % share[1] == share[0] and number not in stored
        ]
        groups = make_plan(runs, self.builder, self.machine, self._sizes)
        path = (out or Path()).absolute()
        free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
        if (need := sum(group.results_bytes for group in groups)) > free:
            raise InputError(
                f"The results need {size_in_words(need)}, and the disk of --out is too full: "
                f"{size_in_words(free)} is free."
            )
        return groups

    def try_out(self, groups: list[Group]) -> None:
        for settings in {id(r.settings): r.settings for g in groups for r in g.runs}.values():
            self.builder.try_out(settings)

    def train(
        self,
        groups: list[Group],
        out: Path,
        screen: Screen,
        callback: Callable[[files.Table], Any] | None = None,
    ) -> None:
        numbers = (run.number for group in groups for run in group.runs)
        checkpoints = Checkpoints(out, numbers, screen.say)
        with Meter(screen, sum(len(g.runs) * g.env_steps for g in groups)) as meter:
            job = Job(
                out,
                self.machine,
                self.builder.hyper,
                checkpoints,
                self.checkpoint_every,
                meter,
                callback,
                self._programs,
            )
            for group in groups:
                Runner(group, job).train()
