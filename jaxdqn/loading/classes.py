"""A task written as a class with gymnax's `reset_env` and `step_env`, whatever its base."""

import inspect
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp

from jaxdqn.agent.task import Start, Step, Task, action_of, with_values
from jaxdqn.errors import InputError
from jaxdqn.loading import parameters, plain, spaces

LIMIT = "max_steps_in_episode"
SAFEGUARD = 100_000  # steps of an episode, in a task that sets no limit
GYMNAX_BASE = "gymnax.environments.environment"


def _owner(thing: Any, name: str) -> Any:
    """The class that defines `name`; None if none does."""
    return next((c for c in type(thing).__mro__ if name in vars(c)), None)


def _is_inherited(thing: Any, name: str) -> bool:
    return getattr(_owner(thing, name), "__module__", GYMNAX_BASE) == GYMNAX_BASE


def _call(member: Any, params: Any) -> Any:
    """Packages make these attributes, or methods with or without the Params."""
    if not inspect.isroutine(member):
        return member
    return member(params) if inspect.signature(member).parameters else member()


def default_params(env: Any) -> Any:
    return _call(getattr(env, "default_params", None), None)


def action_space(name: str, env: Any, params: Any) -> Any:
    if not _is_inherited(env, "action_space") or "action_space" in vars(env):
        return _call(env.action_space, params)
    if _is_inherited(env, "num_actions") and "num_actions" not in vars(env):
        raise InputError(f"--env {name} needs an action_space, or num_actions.")
    return SimpleNamespace(n=_call(env.num_actions, params))


def _require_own_step(name: str, env: Any) -> None:
    """`step` restarts a finished episode, which loses the final state that shaping needs."""
    step, step_env, bases = _owner(env, "step"), _owner(env, "step_env"), type(env).__mro__
    if step is not None and step.__module__.startswith("gymnax.environments."):
        return
    wraps = step is not None and step_env is None and "step_env" not in vars(env)
    on_gymnax = any(base.__module__ == GYMNAX_BASE for base in bases)
    if wraps or (step and step_env and bases.index(step) < bases.index(step_env) + on_gymnax):
        raise InputError(
            f"--env {name} wraps or overrides gymnax's `step`, which training does not call; "
            "put that logic in `step_env`."
        )


def load(name: str, env: Any, default: Any, values: dict[str, Any], bins: int | None) -> Task:
    _require_own_step(name, env)
    params = parameters.changed(name, default, values)
    count, actions = spaces.actions_of(f"--env {name}", action_space(name, env, params), bins)
    # gymnax's base class has a limit of 1, which a task that keeps its own time leaves unused.
    limit = getattr(params, LIMIT, None)
    has_limit = limit is not None and not (
        limit == 1 and _is_inherited(params, LIMIT) and LIMIT not in values
    )
    foreign = has_limit and not type(env).__module__.startswith("gymnax.")

    def reset(key: jax.Array, params: Any) -> Start:
        obs, state = env.reset_env(key, params)
        return Start(state, obs)

    def step(key: jax.Array, state: Any, number: jax.Array, params: Any) -> Step:
        action = action_of(actions, number)
        out = env.step_env(key, state, action, params)
        if not isinstance(out, tuple) or len(out) != 5:
            raise InputError(
                f"step_env of --env {name} must return (obs, state, reward, done, info)."
            )
        obs, after, reward, terminated, _ = out
        if foreign:
            # A class written for gymnax before 1.0 reports its time limit as termination. Asking
            # again with a later limit tells the two apart, and the compiler shares the work.
            later = with_values(params, {LIMIT: getattr(params, LIMIT) + 1})
            terminated = jnp.logical_and(terminated, env.step_env(key, state, action, later)[3])
        cut = False if _is_inherited(env, "is_truncated") else env.is_truncated(after, params)
        return Step(after, obs, reward, jnp.asarray(terminated, bool), jnp.asarray(cut))

    task = Task(reset, step, params, count, int(limit) if has_limit else SAFEGUARD, actions)  # type: ignore[arg-type]
    obs, ids = plain.first_obs(name, task), None
    if not _is_inherited(env, "observation_space"):
        ids = spaces.ids_of_space(_call(env.observation_space, params), obs)
    state = jax.eval_shape(lambda: reset(jax.random.key(0), params).state)
    clocked = "time" in getattr(state, "__dataclass_fields__", ()) and state.time.shape == ()
    task = replace(task, has_limit=has_limit, clocked=clocked, ids=ids)
    return plain.with_optional(name, env, task)
