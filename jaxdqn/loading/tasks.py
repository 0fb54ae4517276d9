"""The one loader that turns a name into a Task."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

from jaxdqn.agent.task import Task
from jaxdqn.errors import InputError, unknown
from jaxdqn.fast import imports
from jaxdqn.loading import classes, parameters, physics, plain, spaces, tables, user_code
from jaxdqn.settings.values import is_reference, random_range

BUILT_IN = ("mountain_car", "pendulum")


class Source(NamedTuple):
    """An env as its author wrote it: plain functions, or a class with `step_env` and its Params."""

    name: str
    env: Any
    params: Any = None

    @classmethod
    def find(cls, name: str, objects: dict[str, Any]) -> "Source":
        env = user_code.load(name, objects) if is_reference(name) else _by_name(name)
        with user_code.blame(f"Making --env {name}"):
            is_class = inspect.isclass(env) and hasattr(env, "step_env")
            env = env() if is_class or inspect.isfunction(env) else env
            if type(env) is tuple and len(env) == 2:  # as `gymnax.make` returns
                return cls(name, *env)
            if hasattr(env, "step_env"):
                return cls(name, env, classes.default_params(env))
            return cls(name, tables.as_functions(name, env) if tables.is_gymnasium(env) else env)

    def load(
        self, values: dict[str, Any], observation: str = "default", bins: int | None = None
    ) -> Task:
        """The task, with `values` in place of its default parameters."""
        ranges = {k: random_range(f"env.{k}", x) for k, x in values.items() if isinstance(x, str)}
        if ranges:
            kinds = parameters.kinds_of(self.load({}).params)
            for name in (name for name in ranges if kinds.get(name, float) is not float):
                raise InputError(
                    f"--env-param {name} is not a real number, so it cannot be random."
                )
            middles = {name: sum(ends) / 2 for name, ends in ranges.items()}
            return physics.with_random(self.load(values | middles, observation, bins), ranges)
        with user_code.blame(f"--env {self.name}"):
            if not hasattr(self.env, "step_env"):
                return plain.load(self.name, self.env, values, observation, bins)
            if observation != "default":
                raise InputError(f"--observation does not apply to the gymnax task {self.name}.")
            return classes.load(self.name, self.env, self.params, values, bins)

    def bins(self, asked: int | None) -> int | None:
        """The levels of each real input; None if it has none, or needs none and none are asked."""
        if hasattr(self.env, "step_env"):
            usual = spaces.default_bins(classes.action_space(self.name, self.env, self.params))
        else:
            usual = spaces.default_bins(plain.action_space(self.name, self.env))
        return usual and (asked or (None if hasattr(self.env, "NUM_ACTIONS") else usual))


def _by_name(name: str) -> Any:
    if name in BUILT_IN:
        # By its place beside this package: an `envs` in the working folder would be found first.
        envs = user_code.import_file(Path(__file__).parents[2] / "envs" / "__init__.py")
        return getattr(envs, name)

    gymnax = imports.gymnax()
    if name == "MNISTBandit-bsuite":
        raise InputError(
            f"--env {name} downloads MNIST when it is made; to allow that, make it in a file of "
            "your own and pass file.py:name."
        )
    if name in gymnax.registered_envs:
        return gymnax.make(name)[0]
    if name in tables.registered():
        return tables.by_id(name)
    if name.startswith("ALE/") or "NoFrameskip" in name:
        raise tables.not_jax(name)
    raise unknown("--env", name, [*tables.registered(), *BUILT_IN, *gymnax.registered_envs])
