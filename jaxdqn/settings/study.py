"""A Config resolved into the combinations and seeds to train."""

import itertools
import math
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import tomli_w

from jaxdqn.errors import InputError, flag, unknown
from jaxdqn.settings import paths
from jaxdqn.settings.baseline import choose_baseline
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import (
    CODE_SETTINGS,
    FAMILIES,
    MAX_COMBINATIONS,
    MAX_RUNS,
    RUN_SETTINGS,
    SPECS,
    Config,
)
from jaxdqn.settings.schedule import Schedule, ceil_div
from jaxdqn.settings.shapes import BUILT_IN_NETWORKS
from jaxdqn.settings.sources import Axes, Source, merge, names, read_sources
from jaxdqn.settings.values import Spaced


class Inspector(Protocol):
    """What only loading the code can tell. `objects` are those that the Python API was given."""

    objects: dict[str, Any]

    def declared(self, env: str) -> dict[str, Any]:
        """The task's own defaults: `signal`, `solved_at` and each `env.NAME`."""

    def kinds(self, settings: Settings) -> list[str]:
        """The tables of tuned.toml that describe the task."""

    def keeps_threshold(self, settings: Settings) -> bool:
        """Whether validation episodes can reach the task's own threshold."""

    def adapted(self, settings: Settings) -> dict[str, Any]:
        """The settings that follow from what the task is."""

    def keywords(self, settings: Settings) -> list[str]:
        """The keyword-only numbers that the combination's functions take."""


FIRST_SEEDS = 8  # of --seeds auto
PLAIN = {"hold", "eps_end"}
LADDER_ENVS = 4  # fewer explore plainly by default
BUFFER_STEPS = 250  # the default buffer holds at least this many steps of every environment


@dataclass(frozen=True)
class Study:
    combinations: list[Settings]
    axes: list[str]  # the settings that the user varied
    seeds: range
    baseline: dict[str, Any]
    options: dict[str, Any]  # out, device, shard, checkpoint_every, description
    objects: dict[str, Any]  # what the Python API was given in place of file.py:name
    source: Source

    @property
    def design(self) -> dict[str, Any]:
        """What the verdicts must know of how the study was asked for."""
        design = {"max_seeds": self.options["max_seeds"]} if self.options["seeds"] == "auto" else {}
        return design | (
            {} if self.options["margin"] is None else {"margin": self.options["margin"]}
        )

    def to_toml(self, folder: Path | None) -> str:
        """A config file for `folder` that repeats the study, with the common defaults pinned."""
        folder = folder or Path("/")  # then paths are absolute
        given = {name for axes in (self.source.axes, *self.source.cases) for name in axes}
        pinned = {}
        for name, spec in RUN_SETTINGS.items():
            seen = {c[name] for c in self.combinations} - ({None} if spec.needs else set())
            if name not in given and len(seen) == 1 and None not in seen:
                pinned[name] = list(seen)
        if any(
            len({c[name] for c in self.combinations}) > 1 for name in ("explore", "cut_returns")
        ):
            pinned = {k: x for k, x in pinned.items() if k not in PLAIN}  # they would set those two
        # A value that no combination uses would be refused as having no effect.
        used = {name for c in self.combinations for name, x in c.items() if x is not None}

        def table(axes: Axes) -> dict[str, Any]:
            result: dict[str, Any] = {}
            for name in filter(used.__contains__, axes):
                # A range stays one, since whether it is rounded depends on the env.
                spelt = (x.range if isinstance(x, Spaced) else x for x in axes[name])
                items = [paths.seen_from(folder, x) for x in dict.fromkeys(spelt)]
                if searched := self.source.ranges.get(name):
                    items = [f"{'log' if searched.log else 'lin'}:{searched.low}:{searched.high}"]
                family = next((k for k, x in FAMILIES.items() if name.startswith(x)), None)
                into = result.setdefault(family, {}) if family else result
                into[name.rpartition(".")[2]] = items if len(items) > 1 else items[0]
            return result

        top = {"seeds": self.options["seeds"], "first_seed": self.seeds.start} | self.design
        top |= {} if self.options["tuned"] else {"tuned": False}
        top |= table(self.source.axes | pinned)
        baseline = self.source.options.get("baseline", {})
        extra = {
            "baseline": {name: paths.seen_from(folder, x) for name, x in baseline.items()},
            "case": [table(case) for case in self.source.cases],
        }
        return tomli_w.dumps(top | {key: value for key, value in extra.items() if value})


def resolve(config: Config, inspector: Inspector | None = None, searching: bool = False) -> Study:
    """Check `config` and expand it. Combinations that train the same thing count once.

    Without an inspector no code is loaded, and what depends on it goes unchecked.
    """
    objects = inspector.objects if inspector else {}
    sources = read_sources(config, objects, searching)
    source = merge(sources)
    options = {name: spec.default for name, spec in SPECS.items() if name not in RUN_SETTINGS}
    options |= source.options
    for name in () if searching else source.ranges:
        raise InputError(
            f"The range of {flag(name)} needs a count, as log:1:100:5; without one it is for "
            "python -m jaxdqn.search."
        )
    if options["seeds"] != "auto" and "max_seeds" in sources[-1].options:
        raise InputError("--max-seeds has no effect without --seeds auto.")
    grids = [source.axes | case for case in source.cases or [{}]]
    # Tuned entries explore too little for more environments. All combinations then go without,
    # so that a comparison is of the number alone.
    options["tuned"] &= all(
        n <= SPECS["num_envs"].default for g in grids for n in g.get("num_envs", ())
    )
    size = sum(math.prod(map(len, grid.values())) for grid in grids)
    if size > MAX_COMBINATIONS:
        raise InputError(f"The grid has {size:,} combinations; the limit is {MAX_COMBINATIONS:,}.")

    unique = {}
    for grid in grids:
        for point in itertools.product(*grid.values()):
            settings = complete(dict(zip(grid, point, strict=True)), inspector, options["tuned"])
            unique[settings.identity] = settings
    combinations = list(unique.values())
    _refuse_ignored(sources, combinations)
    if inspector:
        if any("action_bins" in grid for grid in grids) and not any(
            c.action_bins for c in combinations
        ):
            raise InputError("--action-bins has no effect on a task whose actions are discrete.")
        _refuse_unknown_params(grids, combinations, inspector)
    count, most = (
        (FIRST_SEEDS, options["max_seeds"])
        if options["seeds"] == "auto"
        else [options["seeds"]] * 2
    )
    if (runs := len(combinations) * most) > MAX_RUNS:
        raise InputError(f"--seeds makes {runs:,} runs in all; the limit is {MAX_RUNS:,}.")

    given = {"shaping", *(name for grid in grids for name in grid)}
    order = [*RUN_SETTINGS, *sorted(given - set(RUN_SETTINGS))]
    axes = [name for name in order if name in given and _varies(name, combinations)]
    seeds = range(options["first_seed"], options["first_seed"] + count)
    baseline = choose_baseline(combinations, axes, None if searching else options["baseline"])
    return Study(combinations, axes, seeds, baseline, options, objects, source)


def _varies(name: str, combinations: list[Settings]) -> bool:
    seen = {c.get(name) for c in combinations}
    if name.startswith("param."):  # one case may set it, and another leave it to its default
        alike = {(*(c[k] for k in CODE_SETTINGS), name in c) for c in combinations}
        if len(alike) > len({kind[:-1] for kind in alike}):
            return True
    return len(seen if name.startswith("env.") else seen - {None}) > 1


@cache
def _tuned() -> dict[str, dict[str, Any]]:
    return tomllib.loads((Path(__file__).parent / "tuned.toml").read_text(encoding="utf-8"))


def _defaults(given: dict[str, Any], inspector: Inspector | None, tuned: bool) -> dict[str, Any]:
    """The general ones, then those for the kind of task, then the task's own."""
    defaults = {name: spec.default for name, spec in RUN_SETTINGS.items()}
    s = Settings(defaults | given)
    kinds = inspector.kinds(s) if inspector else []
    for kind in kinds:
        defaults |= _tuned()[kind]
    if "pictures" in kinds:
        defaults |= {"hidden": "128"} if s.network == "conv" else {}
    elif tuned:
        defaults |= _tuned()["tasks"].get(s.env, {})
    defaults["solved_at"] = _tuned()["thresholds"].get(s.env)
    if "coef" in given:
        defaults["shaping"] = "potential"
    if s.network not in BUILT_IN_NETWORKS:  # it may have a fixed number of outputs
        defaults["dueling"] = False
    if s.num_envs < LADDER_ENVS:
        defaults["explore"] = "plain"
    if given.keys() & PLAIN:  # the textbook's exploration, and its returns
        defaults |= {"explore": "plain", "cut_returns": False}
    return defaults


def complete(given: dict[str, Any], inspector: Inspector | None, tuned: bool) -> Settings:
    """Fill one point of the grid with defaults, check it, and blank what has no effect on it."""
    own = inspector.declared(given.get("env", SPECS["env"].default)) if inspector else {}
    for name, value in given.items():
        if isinstance(value, Spaced):
            given[name] = float(round(value) if type(own.get(name)) is int else value)
    defaults = _defaults(given, inspector, tuned)
    s = Settings(defaults | given)

    if "steps" not in given and s.num_envs > defaults["num_envs"]:
        s["steps"] = min(ceil_div(s.steps, defaults["num_envs"]) * s.num_envs, 2_000_000_000)
    if "buffer_size" not in given:
        steps_held = max(ceil_div(max(s.buffer_size, s.batch_size), s.num_envs), BUFFER_STEPS)
        s["buffer_size"] = min(steps_held, 100_000_000 // s.num_envs) * s.num_envs
    if "evals" not in given:
        s["evals"] = min(s.evals, Schedule.of(s).rounds)
    _check(s)

    for name in ("signal", "solved_at"):
        if s[name] is None:
            s[name] = own.get(name)
    for name in given:
        if name.startswith("env.") and "solved_at" not in given:  # noqa: SIM102
            if isinstance(s[name], str) or not math.isclose(
                s[name], own.get(name, s[name]), rel_tol=1e-7
            ):  # as float32
                s["solved_at"] = None  # the threshold belongs to the usual physics
    s |= inspector.adapted(s) if inspector else {}
    if "solved_at" not in given and inspector and not inspector.keeps_threshold(s):
        s["solved_at"] = None
    for name, spec in RUN_SETTINGS.items():
        if spec.needs and not spec.needs[1](s[spec.needs[0]]):
            s[name] = None
    for name in set(s.params) - set(inspector.keywords(s) if inspector and s.params else s.params):
        del s[f"param.{name}"]
    return s


def _check(s: Settings) -> None:
    schedule = Schedule.of(s)
    if s.steps <= s.warmup:
        raise InputError(
            f"--steps {s.steps} must exceed --warmup {s.warmup}, or nothing is learnt."
        )
    if schedule.vector_steps < s.n_step:
        least = s.n_step * s.num_envs
        raise InputError(f"--steps must be at least --n-step × --num-envs, which is {least:,}.")
    if schedule.updates > 2_000_000_000:
        raise InputError("--steps and --updates-per-step make over 2,000,000,000 updates a run.")
    if s.evals > schedule.rounds:
        raise InputError(
            f"--evals {s.evals} is more than the {schedule.rounds} rounds of steps in a run."
        )
    for name in ("batch_size", "num_envs"):
        if s.buffer_size < s[name]:
            raise InputError(
                f"--buffer-size {s.buffer_size} must be at least {flag(name)} {s[name]}."
            )


def _refuse_unknown_params(
    grids: list[Axes], combinations: list[Settings], inspector: Inspector
) -> None:
    given = {name.removeprefix("param.") for grid in grids for name in grid if "param." in name}
    for name in sorted(given.difference(*(c.params for c in combinations))):
        if f"env.{name}" in inspector.declared(combinations[0].env):
            raise InputError(f"{name} is a parameter of the env; set it with --env-param.")
        if name in RUN_SETTINGS:
            raise InputError(f"No function takes --param {name}; the setting is {flag(name)}.")
        if known := {known for c in combinations for known in inspector.keywords(c)}:
            raise unknown("--param", name, sorted(known))
        raise InputError(
            f"--param {name} has no effect: no function of this study has a keyword-only number. "
            f"Declare it after a star, as in `def f(transition, params, *, {name}=1.0)`."
        )


def _refuse_ignored(sources: list[Source], combinations: list[Settings]) -> None:
    """Refuse a setting that no combination uses, unless a stronger source switched it off."""

    def strength(name: str) -> int:
        return max((i for i, source in enumerate(sources) if names(source, name)), default=-1)

    for name, spec in RUN_SETTINGS.items():
        if spec.needs and strength(name) >= max(strength(spec.needs[0]), 0):  # noqa: SIM102
            if all(c[name] is None for c in combinations):
                raise InputError(f"{flag(name)} has no effect without {spec.needs[2]}.")
