"""From resolved settings to what the device needs: a Problem and its Hyper."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Task
from jaxdqn.errors import InputError, unknown
from jaxdqn.loading import seams, tasks
from jaxdqn.loading.assembly import assemble
from jaxdqn.loading.probe import Probe, probe
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import CODE_SETTINGS, RUN_SETTINGS, SHAPINGS, TRACED, Config, Hyper
from jaxdqn.settings.study import Study, resolve
from jaxdqn.settings.values import is_reference

# Settings that change no program: they are traced, or read only once training is over.
UNCOMPILED = (*TRACED, "solved_at")


class Builder:
    """Builds and checks each distinct task, problem and probe of a study once."""

    def __init__(self, objects: dict[str, Any]) -> None:
        self.objects = objects
        self.fingerprints: dict[str, dict[str, str]] = {}  # of the user's code
        self._made: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def default_task(self, env: str) -> Task:
        return self._once(("default", env), lambda: tasks.load_task(env, self.objects, {}))

    def declared(self, env: str) -> dict[str, Any]:
        def defaults() -> dict[str, Any]:
            task = self.default_task(env)
            solved_at = None if task.solved_at is None else float(task.solved_at)
            kinds = tasks.parameters(task.params)
            params = {f"env.{k}": kind(getattr(task.params, k)) for k, kind in kinds.items()}
            return params | {"signal": next(iter(task.signals), None), "solved_at": solved_at}

        return self._once(("declared", env), defaults)

    def keywords(self, settings: Settings) -> list[str]:
        signals = self.default_task(settings.env).signals
        key = ("keywords", *(settings[name] for name in CODE_SETTINGS))
        return self._once(key, lambda: seams.keywords_of(settings, signals, self.objects))

    def task(self, s: Settings) -> Task:
        """The task as loaded, with its raw observations."""
        key = ("task", s.env, s.observation, *s.env_params.items())
        return self._once(
            key, lambda: tasks.load_task(s.env, self.objects, s.env_params, s.observation)
        )

    def program_key(self, s: Settings) -> Hashable:
        """Equal for combinations that can share a compiled program."""
        return frozenset(self._static(s).items()), seams.rank_places(s)

    def problem(self, s: Settings) -> Problem:
        """The checked problem. Nothing is compiled."""
        signals = self.task(s).signals
        if s.shaping in SHAPINGS[1:] and not is_reference(s.signal) and s.signal not in signals:
            if signals:
                raise unknown(f"--signal of {s.env}:", s.signal, signals)
            raise InputError(
                f"--env {s.env} names no signal, so --shaping {s.shaping} needs "
                "--signal file.py:name."
            )
        return self._once(("problem", self.program_key(s)), lambda: self._problem(s))

    def plain_hyper(self, s: Settings) -> Hyper:
        """The traced settings, without the scales that come from the task."""
        problem = self.problem(s)
        numbers = {name: s[name] if s[name] not in (None, "auto") else 1 for name in TRACED}
        signals = list(problem.task.signals)
        fields: dict[str, Any] = dict(
            shaping=np.int32(SHAPINGS.index(s.shaping) if s.shaping in SHAPINGS else 0),
            signal=np.int32(signals.index(s.signal) if s.signal in signals else 0),
            obs_shift=np.zeros(problem.features, np.float32),
            obs_scale=np.ones(problem.features, np.float32),
            env={name: np.float32(s.env_params[name]) for name in self._traced_params(s)},
            param={name: np.float32(value) for name, value in s.params.items()},
            **{name: np.float32(value) for name, value in numbers.items()},
        )
        return Hyper(**fields)

    def hyper(self, s: Settings) -> Hyper:
        """The traced settings. Plays the task at random if it is foreign or lacks a scale."""
        hyper, declared = self.plain_hyper(s), self.task(s).obs_range
        if s.env not in tasks.BUILT_IN or s.env_params or any(map(is_reference, s.values())):
            self._probe(s)
        if s.reward_scale == "auto":
            # Between one reward and a whole return, so that both are within a network's reach.
            found = self._probe(s)
            size = np.sqrt(found.largest_reward) * np.sqrt(
                max(found.largest_reward, found.largest_return)
            )
            hyper = _with(hyper, reward_scale=np.float32(1 / size if size > 0 else 1))
        if not s.scale_obs:
            return hyper
        if declared is not None:
            low, high = np.tile(np.asarray(declared, np.float32).reshape(2, -1), s.history)
            return _with(hyper, obs_shift=(low + high) / 2, obs_scale=2 / (high - low))
        mean, reach = map(np.asarray, self._probe(s)[:2])
        reach = np.where(reach > 0, reach, np.maximum(np.abs(mean), 1))
        return _with(hyper, obs_shift=mean, obs_scale=1 / reach)

    def _static(self, s: Settings) -> dict[str, Any]:
        traced = self._traced_params(s)
        static = {name: s[name] for name in RUN_SETTINGS if name not in UNCOMPILED}
        static |= {f"param.{name}": None for name in s.params}
        static |= {name: None for name in ("shaping", "signal") if not is_reference(s[name])}
        return static | {f"env.{k}": None if k in traced else x for k, x in s.env_params.items()}

    def _traced_params(self, s: Settings) -> list[str]:
        kinds = self._once(("kinds", s.env), lambda: tasks.parameters(self.task(s).params))
        return [name for name in s.env_params if kinds.get(name) is float]

    def _problem(self, s: Settings) -> Problem:
        problem, fingerprints = assemble(s, self.task(s), self._traced_params(s), self.objects)
        self.fingerprints |= fingerprints
        return problem

    def _probe(self, s: Settings) -> Probe:
        problem = self.problem(s)
        # Whatever the network and the schedule, the same task and shaping play the same way.
        fixed = [item for item in self._static(s).items() if item[0].startswith("env")]
        own = [s[name] if is_reference(s[name]) else None for name in ("shaping", "signal")]
        key = (frozenset(fixed), s.observation, s.history, *own, *sorted(s.params))
        play = self._once(("player", key), lambda: jax.jit(partial(probe, problem)))
        hyper = _with(self.plain_hyper(s), coef=np.float32(1))
        found = self._once(
            ("probe", key, s.shaping, s.signal, *s.env_params.items(), *s.params.items()),
            lambda: jax.device_get(play(hyper)),
        )
        for what, value in (
            (f"An observation of --env {s.env}", found.obs_mean + found.obs_reach),
            (f"A reward of --env {s.env}", found.largest_reward),
            (f"The term of --shaping {s.shaping} {s.signal or ''}".strip(), found.largest_shaped),
        ):
            if not np.isfinite(value).all():
                raise InputError(f"{what} is NaN or infinite under random play.")
        return found


def _with(hyper: Hyper, **values: Any) -> Hyper:
    """On the host the values are NumPy's, so that nothing is compiled or sent to a device."""
    return hyper._replace(**values)


def prepare(config: Config) -> tuple[Study, Builder]:
    """Resolve `config` and check every combination and all of the user's code."""
    builder = Builder({})
    study = resolve(config, builder)
    for settings in study.combinations:
        for name in settings.env_params:
            if f"env.{name}" not in builder.declared(settings.env):  # noqa: SIM102
                if name in builder.keywords(settings):
                    raise InputError(f"{name} is no parameter of the env; set it with --param.")
        builder.problem(settings)
    seams.refuse_unread(study, builder.problem, builder.plain_hyper)
    return study, builder
