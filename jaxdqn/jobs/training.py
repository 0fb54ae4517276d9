"""Training the runs that a folder's manifest lists and its parts lack."""

import gc
import platform
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxdqn.agent.loop import Trainer
from jaxdqn.errors import InputError
from jaxdqn.loading.builder import Builder, prepare
from jaxdqn.running import gpus
from jaxdqn.running.cluster import ALONE, Place
from jaxdqn.running.machine import Machine, jax_settings
from jaxdqn.running.plan import Group, Run, make_plan, size_in_words
from jaxdqn.running.runner import Job, Runner
from jaxdqn.settings.config import SPECS, Config
from jaxdqn.settings.sources import merge, read_sources
from jaxdqn.settings.study import Study
from jaxdqn.store import checkpoints, files, parts
from jaxdqn.store.manifest import Manifest
from jaxdqn.views.console import Meter, Screen

LIBRARIES = ("jaxdqn", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


class Workshop:
    """What the stages of a job share: the checked code, the machine and the programs."""

    def __init__(self, config: Config, place: Place = ALONE, searching: bool = False) -> None:
        given = merge(read_sources(config, {}, searching)).options
        device, self.checkpoint_every = (
            given.get(name, SPECS[name].default) for name in ("device", "checkpoint_every")
        )
        self.builder, self.machine, self.place = Builder({}), Machine.find(device).at(place), place
        self._widest: dict[Trainer, int] = {}  # where memory has run out
        self.compiled_as: dict[str, None] = {}  # for the manifest
        self.chores: list[Callable[[], None]] = []  # for the first wait for the compiler
        self._sizes: dict[Any, Any] = {}
        self._programs: dict[Any, Any] = {}

    def prepare(self, config: Config, searching: bool = False) -> Study:
        with jax_settings(self.machine):
            return prepare(config, self.builder, searching)[0]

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
        results = sum(group.results_bytes for group in groups)
        saves = max((group.checkpoint_bytes for group in groups), default=0)
        if results + saves > free + (checkpoints.bytes_in(out) if out else 0):
            raise InputError(
                f"The results need {size_in_words(results)} and the checkpoints "
                f"{size_in_words(saves)}, and the disk of --out is too full: {size_in_words(free)} "
                "is free. A smaller --buffer-size makes smaller checkpoints."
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
        """If a device's memory runs out, go on from what is stored with half as many at once."""
        while groups:
            groups = [g.within(self._widest.get(g.trainer, g.width), g.runs) for g in groups]
            try:
                return self._attempt(groups, out, screen, callback)
            except Exception as error:
                if not gpus.ran_out(error):
                    raise
                reason = str(error).splitlines()[0]
            gc.collect()  # the failed batch's arrays
            stored = parts.index(out)
            left = ((g, [run for run in g.runs if run.number not in stored]) for g in groups)
            groups = [replace(g, runs=runs) for g, runs in left if runs]
            if groups:
                groups[0] = self._narrower(groups[0], reason)
                at_once = groups[0].width * groups[0].workers
                screen.say(f"The device ran out of memory; going on with {at_once:,} at once.")
        return None

    def _while_compiling(self, screen: Screen, obstacle: str | None) -> None:
        if obstacle is not None:
            form = f"not one kernel: {obstacle}" if obstacle else "one kernel"
            if obstacle and form not in self.compiled_as:
                screen.say(f"Training is not compiled as one kernel, since {obstacle}.")
            self.compiled_as[form] = None
        while self.chores:
            self.chores.pop()()

    def _narrower(self, group: Group, reason: str) -> Group:
        if group.width > 1:
            self._widest[group.trainer] = width = (group.width + 1) // 2
            return group.within(width, group.runs)
        if group.workers > 1 and not self.machine.batched:
            return replace(group, workers=group.workers // 2)
        raise InputError(
            f"Even one run does not fit in the device's memory ({reason}). Finished runs are "
            "stored. Free the device, or lower --buffer-size, --num-envs or --hidden."
        )

    def _attempt(
        self,
        groups: list[Group],
        out: Path,
        screen: Screen,
        callback: Callable[[files.Table], Any] | None,
    ) -> None:
        numbers = (run.number for group in groups for run in group.runs)
        saved = checkpoints.Checkpoints(out, numbers, screen.say)
        if count := len(saved.latest):
            screen.say(f"Resuming {count:,} run{'s' * (count != 1)} from checkpoints.")
        with Meter(screen, sum(len(g.runs) * g.env_steps for g in groups)) as meter:
            job = Job(
                out,
                self.machine,
                self.builder.hyper,
                saved,
                self.checkpoint_every,
                meter,
                callback,
                self._programs,
                partial(self._while_compiling, screen),
            )
            for group in groups:
                Runner(group, job).train()
