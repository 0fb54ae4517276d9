"""Train thousands of DQN agents at once in JAX, and learn what helped.

Names are imported on first use, so importing the package neither loads nor configures JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxdqn.agent.loop import Trainer
    from jaxdqn.agent.types import Episode, Rule, Sample, Transition
    from jaxdqn.analysis.policy import Policy
    from jaxdqn.api import check_env, jit, make_trainer, run, run_audit, run_evaluation, run_search
    from jaxdqn.errors import InputError, StorageError
    from jaxdqn.settings.config import Config, Hyper
    from jaxdqn.views import plots
    from jaxdqn.views.results import Results, load

__all__ = [
    "Config",
    "Episode",
    "Hyper",
    "InputError",
    "Policy",
    "Results",
    "Rule",
    "Sample",
    "StorageError",
    "Trainer",
    "Transition",
    "check_env",
    "jit",
    "load",
    "make_trainer",
    "plots",
    "run",
    "run_audit",
    "run_evaluation",
    "run_search",
]

_HOMES = {
    "api": ("check_env", "jit", "make_trainer", "run", "run_audit", "run_evaluation", "run_search"),
    "agent.types": ("Episode", "Rule", "Sample", "Transition"),
    "agent.loop": ("Trainer",),
    "errors": ("InputError", "StorageError"),
    "analysis.policy": ("Policy",),
    "views.results": ("Results", "load"),
    "settings.config": ("Config", "Hyper"),
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("jaxdqn.views.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxdqn.{home}"), name)
    raise AttributeError(f"module 'jaxdqn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
