"""From resolved settings to what the device needs: a Problem and its Hyper."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Id, Task, with_deadline
from jaxdqn.errors import InputError, unknown
from jaxdqn.fast import xla
from jaxdqn.loading import conformance, parameters, plain, seams, survey, tasks
from jaxdqn.loading.assembly import assemble
from jaxdqn.loading.user_code import blame
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import CODE_SETTINGS, RUN_SETTINGS, SHAPINGS, TRACED, Config, Hyper
from jaxdqn.settings.measures import MAX_VALIDATION_STEPS
from jaxdqn.settings.shapes import BUILT_IN_NETWORKS
from jaxdqn.settings.study import Study, resolve
from jaxdqn.settings.values import is_reference

# Settings that change no program: they are traced, or read only once training is over.
UNCOMPILED = (*TRACED, "solved_at")
PICTURE_SIZE = 200  # numbers, from which an observation with two or three axes is a picture


class Builder:
    """Builds and checks each distinct task, problem and probe of a study once."""

    def __init__(self, objects: dict[str, Any], stored: dict[Any, Any] | None = None) -> None:
        """`stored` has the facts of combinations that were trained before, by their identity."""
        self.objects, self.stored = objects, stored or {}
        self.fingerprints: dict[str, dict[str, str]] = {}  # of the user's code
        self._made: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def source(self, env: str) -> tasks.Source:
        return self._once(("source", env), lambda: tasks.Source.find(env, self.objects))

    def default_task(self, env: str) -> Task:
        return self._once(("default", env), lambda: self.source(env).load({}))

    def declared(self, env: str) -> dict[str, Any]:
        def defaults() -> dict[str, Any]:
            task = self.default_task(env)
            solved_at = None if task.solved_at is None else float(task.solved_at)
            kinds = parameters.kinds_of(task.params)
            params = {f"env.{k}": kind(getattr(task.params, k)) for k, kind in kinds.items()}
            return params | {"signal": next(iter(task.signals), None), "solved_at": solved_at}

        return self._once(("declared", env), defaults)

    def keywords(self, settings: Settings) -> list[str]:
        signals = self.default_task(settings.env).signals
        key = ("keywords", *(settings[name] for name in CODE_SETTINGS))
        return self._once(key, lambda: seams.keywords_of(settings, signals, self.objects))

    def adapted(self, s: Settings) -> dict[str, Any]:
        s = Settings(s | {"action_bins": self.source(s.env).bins(s.action_bins)})
        limit = self._loaded(s).time_limit if s.time_limit == "auto" else s.time_limit
        if limit == "auto":
            ends = self._loaded(s).has_limit and survey.shows_clock(self._seen(s))
            limit = "terminates" if ends else "truncates"
        return {"action_bins": s.action_bins, "time_limit": limit}

    def kinds(self, s: Settings) -> list[str]:
        s = Settings(s | {"action_bins": self.source(s.env).bins(s.action_bins)})
        task = self._loaded(s)
        obs = self._once(("obs", self._variant(s)), lambda: plain.first_obs(s.env, task))
        if getattr(obs, "ndim", 0) in (2, 3) and obs.size >= PICTURE_SIZE:
            return ["pictures"]
        # The built-in tasks have no such costs, and start sooner without random play.
        return ["costs"] if s.env not in tasks.BUILT_IN and survey.has_costs(self._seen(s)) else []

    def keeps_threshold(self, s: Settings) -> bool:
        return self._loaded(s).max_steps <= MAX_VALIDATION_STEPS

    def task(self, s: Settings) -> Task:
        """The task with its raw observations, the ids that its network reads, and any deadline."""

        def complete() -> Task:
            task = replace(self._loaded(s), ids=self._ids(s))
            return with_deadline(task) if s.time_limit == "terminates" else task

        key = (*self._variant(s), s.time_limit, s.scale_obs, s.network in BUILT_IN_NETWORKS)
        return self._once(("task", key), complete)

    def _variant(self, s: Settings) -> tuple:
        return s.env, s.observation, s.action_bins, *s.env_params.items()

    def _loaded(self, s: Settings) -> Task:
        def load() -> Task:
            for name in s.env_params:
                if f"env.{name}" not in self.declared(s.env) and name in self.keywords(s):
                    raise InputError(f"{name} is no parameter of the env; set it with --param.")
            task = self.source(s.env).load(s.env_params, s.observation, s.action_bins)
            conformance.check_task(s.env, task)
            return task

        return self._once(("loaded", self._variant(s)), load)

    def _seen(self, s: Settings) -> survey.Seen:
        """What random play finds. One program serves all values of the real parameters."""
        task, traced = self._loaded(s), self._traced_params(s)
        fixed = [k if k in traced else (k, x) for k, x in s.env_params.items()]

        def look() -> survey.Seen:
            play = self._once(
                ("surveyor", *self._variant(s)[:3], *fixed), lambda: survey.surveyor(task)
            )
            with blame(
                f"--env {s.env}, with {', '.join(traced)} as arrays,"
                if traced
                else f"--env {s.env}"
            ):
                seen = play({name: np.float32(s.env_params[name]) for name in traced})
            survey.require_sound(s.env, task, seen)
            return seen

        return self._once(("seen", self._variant(s)), look)

    def _ids(self, s: Settings) -> tuple[Id, ...]:
        """With `--scale-obs false` a network of the user's gets observations as they are."""
        if s.identity in self.stored:
            return tuple(Id(*x) for x in self.stored[s.identity].get("ids", ()))
        task, own = self._loaded(s), s.network not in BUILT_IN_NETWORKS
        if task.ids is not None or not s.scale_obs:
            return () if own and not s.scale_obs else task.ids or ()
        obs = plain.first_obs(s.env, task)
        alone = sum(x.size for x in jax.tree.leaves(obs)) == 1
        return survey.likely_ids(s.env, obs, self._seen(s)) if alone or not own else ()

    def facts(self, s: Settings) -> dict[str, Any]:
        """What a results folder keeps of the task, so that its policies load without it."""
        problem = self.problem(s)
        task, optimum = problem.task, self.task(s).optimal_return
        facts = {
            "obs_shape": list(task.obs_shape),
            "num_actions": int(task.num_actions),
            "optimal_return": None if optimum is None else float(optimum),
            "outputs": math.prod(problem.network.shape[1:]),
            "max_steps": int(task.max_steps),
        }
        extra = {
            "ids": [list(i) for i in task.ids or ()],
            "adaptive": bool(problem.network.encoding.adaptive),
            "close_ups": bool(problem.network.encoding.close_ups),
            "masked": bool(task.legal),
            "actions": task.actions and task.actions.values.tolist(),
            "action_keys": task.actions and list(task.actions.names),
            "unlimited": not task.has_limit,
        }
        return facts | {name: value for name, value in extra.items() if value}

    def program_key(self, s: Settings) -> Hashable:
        """Equal for combinations that can share a compiled program."""
        return frozenset(self._static(s).items()), seams.rank_places(s), self.task(s).ids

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

    def hyper(self, s: Settings) -> Hyper:
        """The traced settings. They are NumPy's, so that nothing is sent to a device."""
        numbers = {name: s[name] if s[name] not in (None, "auto") else 1 for name in TRACED}
        signals = list(self.task(s).signals)
        fields: dict[str, Any] = {name: np.float32(value) for name, value in numbers.items()}
        fields["shaping"] = np.int32(SHAPINGS.index(s.shaping) if s.shaping in SHAPINGS else 0)
        fields["signal"] = np.int32(signals.index(s.signal) if s.signal in signals else 0)
        fields["env"] = {name: np.float32(s.env_params[name]) for name in self._traced_params(s)}
        fields["param"] = {name: np.float32(value) for name, value in s.params.items()}
        return Hyper(**fields)

    def try_out(self, s: Settings) -> None:
        """Play the user's task and shaping at random, and refuse what is not finite."""
        foreign = s.env not in tasks.BUILT_IN or s.env_params
        if foreign:
            self._seen(s)
        if s.shaping == "none" or not (
            foreign or is_reference(s.shaping) or is_reference(s.signal)
        ):
            return
        # Whatever the network and the schedule, the same task and shaping play the same way.
        fixed = [item for item in self._static(s).items() if item[0].startswith(("env", "param."))]
        own = [s[name] if is_reference(s[name]) else None for name in ("shaping", "signal")]
        key = (*fixed, *self._variant(s)[:3], s.time_limit, *own)
        play = self._once(
            ("player", key),
            lambda: jax.jit(
                partial(survey.shaping_is_finite, self.problem(s)),
                compiler_options=xla.brief_options(self.problem(s).task.obs_shape),
            ),
        )
        values = (s.shaping, s.signal, *s.env_params.items(), *s.params.items())
        if not self._once(("finite", key, values), lambda: bool(play(self.hyper(s)))):
            what = f"--shaping {s.shaping} {s.signal or ''}".strip()
            raise InputError(f"The term of {what} is NaN or infinite under random play.")

    def _static(self, s: Settings) -> dict[str, Any]:
        traced = self._traced_params(s)
        static = {name: s[name] for name in RUN_SETTINGS if name not in UNCOMPILED}
        static["pop_art"] = s.reward_scale == "auto"
        static |= {f"param.{name}": None for name in s.params}
        static |= {name: None for name in ("shaping", "signal") if not is_reference(s[name])}
        return static | {f"env.{k}": None if k in traced else x for k, x in s.env_params.items()}

    def _traced_params(self, s: Settings) -> list[str]:
        kinds = self._once(
            ("kinds", s.env), lambda: parameters.kinds_of(self.default_task(s.env).params)
        )
        return [
            k for k, x in s.env_params.items() if kinds.get(k) is float and not isinstance(x, str)
        ]

    def _problem(self, s: Settings) -> Problem:
        adapts = self.stored.get(s.identity, {"adaptive": True}).get("adaptive", False)
        problem, fingerprints = assemble(
            s, self.task(s), self._traced_params(s), self.objects, adapts
        )
        self.fingerprints |= fingerprints
        return problem


def prepare(
    config: Config, builder: Builder | None = None, searching: bool = False
) -> tuple[Study, Builder]:
    """Resolve `config` and check every combination and all of the user's code."""
    builder = builder or Builder({})
    study = resolve(config, builder, searching)
    for settings in study.combinations:
        builder.problem(settings)
    seams.refuse_unread(study, builder.problem, builder.hyper)
    return study, builder
