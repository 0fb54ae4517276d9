"""Fingerprints of the user's code in one problem."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdqn.agent.task import Task, with_values
from jaxdqn.errors import InputError
from jaxdqn.loading import user_code
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Hyper
from jaxdqn.store.manifest import code_key

USE_THE_KEY = "Draw random numbers with jax.random and the key, not NumPy."


class Fingerprints(dict[str, dict[str, str]]):
    """`traced` names the env parameters that arrive as arrays."""

    def __init__(self, s: Settings, task: Task, traced: list[str]) -> None:
        self.task, self.traced = task, traced
        fixed = [k if k in traced else f"{k}={x}" for k, x in sorted(s.env_params.items())]
        self.variant = [s.env, s.observation, *fixed]
        if s.action_bins or s.time_limit == "terminates":
            self.variant += [s.action_bins, s.time_limit]
        values: dict[str, Any] = dict.fromkeys(Hyper._fields)
        values["env"] = {name: np.float32(s.env_params[name]) for name in traced}
        values["param"] = {name: np.float32(x) for name, x in s.params.items()}
        self.hyper = Hyper(**values)  # all that the user's code sees of it

    def note(
        self,
        name: str,
        code: Any,
        use: Callable[..., Any],
        *args: Any,
        key: Any = (),
        advice: str = USE_THE_KEY,
    ) -> None:
        """Fingerprint the `code` called `name` by what `use(params, hyper, *args)` computes."""

        def fingerprint() -> dict[str, str]:
            def traced(hyper: Hyper, *args: Any) -> Any:
                return use(with_values(self.task.params, hyper.env), hyper, *args)

            return user_code.fingerprint(code, traced, self.hyper, *args)

        arrays = ", ".join(self.traced)
        with user_code.blame(f"{name}, with {arrays} as arrays," if arrays else name):
            first, again = fingerprint(), fingerprint()
        if first != again:
            raise InputError(
                f"{name} gives a different computation each time it is traced, so training would "
                f"freeze one of them. {advice}"
            )
        params = [f"param.{name}" for name in sorted(self.hyper.param)]
        self[code_key(name, *self.variant, *key, *params)] = first
