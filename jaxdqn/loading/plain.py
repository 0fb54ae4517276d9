"""A task written as plain functions, and the optional names that any task may have."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxdqn.agent.task import Start, Step, Task, action_of
from jaxdqn.errors import InputError, unknown
from jaxdqn.loading import parameters, spaces
from jaxdqn.loading.user_code import blame
from jaxdqn.settings.config import TIME_LIMITS

REQUIRED = ("Params", "reset", "step", "observe", "NUM_ACTIONS")


def action_space(name: str, env: Any) -> spaces.Range | None:
    return spaces.Range(f"--env {name}", env.ACTION_RANGE) if hasattr(env, "ACTION_RANGE") else None


def load(name: str, env: Any, values: dict[str, Any], observation: str, bins: int | None) -> Task:
    """A task that has both NUM_ACTIONS and ACTION_RANGE takes real inputs only with `bins`."""
    space = action_space(name, env)
    if missing := [x for x in REQUIRED[: 4 if space else 5] if not hasattr(env, x)]:
        hint = f" For a class in it, write {name}:NAME." if name.endswith(".py") else ""
        raise InputError(
            f"--env {name} has no reset_env and step_env, and as plain functions it lacks "
            f"{', '.join(missing)}.{hint}"
        )
    observations = {"default": env.observe, **getattr(env, "OBSERVATIONS", {})}
    if observation not in observations:
        raise unknown(f"--observation of {name}:", observation, observations)
    observe, default = observations[observation], env.Params()
    params = parameters.changed(name, default, values)
    if not hasattr(params, "max_steps"):
        raise InputError(f"The Params of --env {name} need max_steps, an episode's time limit.")
    count, actions = getattr(env, "NUM_ACTIONS", None), None
    if space and (bins or count is None):
        count, actions = spaces.actions_of(f"--env {name}", space, bins)

    def reset(key: jax.Array, params: Any) -> Start:
        state = env.reset(key, params)
        return Start(state, observe(state, params))

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        out = env.step(key, state, action_of(actions, action), params)
        if not isinstance(out, tuple) or len(out) != 3:
            raise InputError(f"step of --env {name} must return (state, reward, terminated).")
        return Step(out[0], observe(out[0], params), out[1], out[2], jnp.bool_(False))

    unchanged = all(value == getattr(default, key) for key, value in values.items())
    unchanged &= actions is None or not hasattr(env, "NUM_ACTIONS")
    task = Task(
        reset,
        step,
        params,
        count,  # type: ignore[arg-type]
        params.max_steps,
        actions,
        observe=observe,
        obs_range=getattr(env, "OBS_RANGE", None) if observation == "default" else None,
        optimal_return=getattr(env, "OPTIMAL_RETURN", None) if unchanged else None,
        state_ranges=getattr(env, "STATE_RANGES", None),
        periodic=tuple(getattr(env, "PERIODIC", ())),
    )
    return with_optional(name, env, task, observation == "default")


def first_obs(name: str, task: Task) -> Any:
    """The shapes of an observation."""
    with blame(f"reset of --env {name}"):
        return jax.eval_shape(lambda: task.reset(jax.random.key(0), task.params).obs)


def with_optional(name: str, env: Any, task: Task, usual_observation: bool = True) -> Task:
    what = f"--env {name}"
    for table in ("SIGNALS", "PROFILE"):
        if not isinstance(getattr(env, table, {}), dict):
            raise InputError(f"{table} of {what} must be a dict from names to functions.")
    if (time_limit := getattr(env, "TIME_LIMIT", "auto")) not in TIME_LIMITS:
        raise unknown(f"TIME_LIMIT of {what}:", time_limit, TIME_LIMITS)
    if not callable(legal := getattr(env, "legal", None)) and legal is not None:
        raise InputError(f"legal of {what} must be a function of the state and the Params.")
    ids, categories = task.ids, getattr(env, "OBS_CATEGORIES", None)
    if categories is not None and (usual_observation or not any(jax.tree.leaves(categories))):
        ids = spaces.ids_of_categories(what, categories, first_obs(name, task))
    names = tuple(getattr(env, "ACTION_NAMES", ()))
    if task.actions and len(names) != task.num_actions:
        names = tuple(
            " ".join(f"{x:g}" for x in value.flat)
            for value in task.actions.values.reshape(task.num_actions, -1)
        )
    return replace(
        task,
        legal=legal,
        time_limit=time_limit,
        ids=ids,
        signals=dict(getattr(env, "SIGNALS", {})),
        solved_at=getattr(env, "SOLVED_AT", None),
        action_names=names,
        profile=dict(getattr(env, "PROFILE", {})),
        draw=getattr(env, "draw", None),
    )
