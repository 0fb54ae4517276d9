"""The public functions. Each takes a Config, its fields as keywords, or both."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxdqn.agent.loop import Trainer
from jaxdqn.errors import InputError
from jaxdqn.fast.kernel import Jitted
from jaxdqn.fast.xla import preferred_tile, start_jax
from jaxdqn.jobs.sweeping import Sweep
from jaxdqn.loading.builder import prepare
from jaxdqn.settings.config import SPECS, Config
from jaxdqn.settings.hints import unknown_names
from jaxdqn.store.files import Table
from jaxdqn.views.console import Screen
from jaxdqn.views.results import Results

if TYPE_CHECKING:
    from jaxdqn.exact.auditor import Audit


def _config(base: Config | None, settings: dict[str, Any]) -> Config:
    if not isinstance(base, Config | None):
        raise InputError(f"Expected a jaxdqn.Config or keywords, not {type(base).__name__}.")
    if strange := [name for name in settings if name not in SPECS]:
        raise unknown_names("setting", strange, SPECS)
    return replace(base or Config(), **settings)


def run(
    base: Config | None = None,
    /,
    callback: Callable[[Table], Any] | None = None,
    *,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Do all that `python -m jaxdqn.sweep` does, and return the results.

    After each chunk, `callback` receives the new evaluations as rows of `Results.curves()`. It is
    called in the caller's thread. If it raises, the sweep stops and can be resumed.
    """
    with preferred_tile():
        return Sweep(_config(base, settings), Screen(quiet)).run(callback)


def run_search(
    base: Config | None = None,
    /,
    *,
    budget: int = 300,
    measure: str = "auc",
    for_each: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Do all that `python -m jaxdqn.search` does, and return the results of the confirmation."""
    from jaxdqn.jobs.searching import Search

    with preferred_tile():
        return Search(_config(base, settings), budget, measure, for_each, Screen(quiet)).run()


def run_evaluation(
    results: Results | str | PathLike[str],
    /,
    *,
    env_param: Mapping[str, Any] | None = None,
    controller: Any = (),
    episodes: int = 1024,
    trust: bool = False,
    quiet: bool = False,
) -> Table:
    """Do all that `python -m jaxdqn.evaluate` does, and return its rows."""
    from jaxdqn.jobs.evaluating import evaluate

    own = results if isinstance(results, Results) else Results(Path(results), trust)
    controllers = list(controller) if isinstance(controller, list | tuple) else [controller]
    return evaluate(own, env_param, controllers, episodes, Screen(quiet))


def run_audit(
    base: Config | None = None,
    /,
    *,
    points: int | None = None,
    find_limit: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> "Audit":
    """Do all that `python -m jaxdqn.audit` does. `points` is a side of the finer grid."""
    from jaxdqn.jobs.auditing import audit  # matplotlib is slow to import

    return audit(_config(base, settings), points, find_limit, Screen(quiet))


def make_trainer(base: Config | None = None, /, **settings: Any) -> Trainer:
    """Pure functions for one run of one combination, by default unshaped MountainCar.

    Vary traced settings through `trainer.hyper._replace(...)`.
    """
    config = _config(base, settings)
    if config.env is None and config.preset is None and config.config is None:
        config = replace(config, env=SPECS["env"].default)
    start_jax()
    study, builder = prepare(config)
    if len(study.combinations) > 1:
        raise InputError(
            f"make_trainer takes one combination, and {', '.join(study.axes)} has several values; "
            "vary traced settings through `hyper`."
        )
    (only,) = study.combinations
    builder.try_out(only)
    return Trainer(builder.problem(only), builder.hyper(only))


def jit(function: Callable[..., Any], donate_argnums: int | tuple[int, ...] = ()) -> Jitted:
    """`jax.jit` with the fast path of a sweep: on CPU, the whole function as one kernel."""
    start_jax()
    return Jitted(function, donate_argnums)


def check_env(env: Any) -> None:
    """Raise an InputError that names what is wrong with a task, if anything is."""
    make_trainer(env=env)
