"""The one loader that turns a name into a Task."""

import dataclasses
import inspect
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.task import Start, Step, Task, with_values
from jaxdqn.errors import InputError, unknown
from jaxdqn.loading import user_code
from jaxdqn.settings.values import is_reference

BUILT_IN = ("mountain_car", "pendulum")
REQUIRED = ("Params", "reset", "step", "observe", "NUM_ACTIONS")


def find_env(name: str, objects: dict[str, Any]) -> Any:
    """The plain functions or the gymnax environment that `name` stands for."""
    if name in BUILT_IN:
        # By its place beside this package: an `envs` in the working folder would be found first.
        envs = user_code.import_file(Path(__file__).parents[2] / "envs" / "__init__.py")
        return getattr(envs, name)
    if is_reference(name):
        env = user_code.load(name, objects)
        if inspect.isclass(env) and hasattr(env, "step_env"):
            with user_code.blame(f"Making --env {name}"):
                return env()
        return env

    import gymnax  # takes seconds

    if name not in gymnax.registered_envs:
        raise unknown("--env", name, [*BUILT_IN, *gymnax.registered_envs])
    if name == "MNISTBandit-bsuite":
        raise InputError(
            f"--env {name} downloads MNIST when it is made; to allow that, make it in a file of "
            "your own and pass file.py:name."
        )
    return gymnax.make(name)[0]


def load_task(
    name: str, objects: dict[str, Any], values: dict[str, Any], observation: str = "default"
) -> Task:
    """The task `name`, with `values` in place of its default parameters."""
    env = find_env(name, objects)
    with user_code.blame(f"--env {name}"):
        if hasattr(env, "step_env"):
            if observation != "default":
                raise InputError(f"--observation does not apply to the gymnax task {name}.")
            return _from_gymnax(name, env, values)
        return _from_functions(name, env, values, observation)


def parameters(params: Any) -> dict[str, Any]:
    """The fields of `params` that hold one number or truth value, with their declared types."""
    if dataclasses.is_dataclass(params):
        names = [field.name for field in dataclasses.fields(params)]
    else:
        names = list(getattr(params, "_fields", ()))
    hints = {
        k: x for c in type(params).__mro__[::-1] for k, x in inspect.get_annotations(c).items()
    }
    kinds = {}
    for name in names:
        value = getattr(params, name)
        if isinstance(value, int | float | np.number | jax.Array) and np.ndim(value) == 0:
            real = hints.get(name) in (float, "float") or np.asarray(value).dtype.kind == "f"
            kind = float if real else bool if np.asarray(value).dtype == bool else int
            kinds[name] = int if name.startswith("max_steps") else kind
    return kinds


def _set_parameters(name: str, params: Any, values: dict[str, Any]) -> Any:
    kinds = parameters(params)
    for key, value in values.items():
        if key not in kinds:
            raise unknown(f"--env-param of {name}:", key, kinds)
        if kinds[key](value) != value or isinstance(value, bool) != (kinds[key] is bool):
            wanted = {int: "a whole number", bool: "true or false", float: "a number"}[kinds[key]]
            raise InputError(f"--env-param {key} must be {wanted}, not {value!r}.")
    return with_values(params, {key: kinds[key](value) for key, value in values.items()})


def _from_functions(name: str, env: Any, values: dict[str, Any], observation: str) -> Task:
    if missing := [attribute for attribute in REQUIRED if not hasattr(env, attribute)]:
        hint = f" For a class in it, write {name}:NAME." if name.endswith(".py") else ""
        raise InputError(
            f"--env {name} is not a gymnax environment, and as plain functions it lacks "
            f"{', '.join(missing)}.{hint}"
        )
    observations = {"default": env.observe, **getattr(env, "OBSERVATIONS", {})}
    if observation not in observations:
        raise unknown(f"--observation of {name}:", observation, observations)
    observe, default = observations[observation], env.Params()
    params = _set_parameters(name, default, values)
    if not hasattr(params, "max_steps"):
        raise InputError(f"The Params of --env {name} need max_steps, an episode's time limit.")

    def reset(key: jax.Array, params: Any) -> Start:
        state = env.reset(key, params)
        return Start(state, observe(state, params))

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        out = env.step(key, state, action, params)
        if not isinstance(out, tuple) or len(out) != 3:
            raise InputError(f"step of --env {name} must return (state, reward, terminated).")
        return Step(out[0], observe(out[0], params), out[1], out[2], jnp.bool_(False))

    unchanged = all(value == getattr(default, key) for key, value in values.items())
    return Task(
        reset,
        step,
        params,
        env.NUM_ACTIONS,
        params.max_steps,
        observe=observe,
        obs_range=getattr(env, "OBS_RANGE", None) if observation == "default" else None,
        optimal_return=getattr(env, "OPTIMAL_RETURN", None) if unchanged else None,
        state_ranges=getattr(env, "STATE_RANGES", None),
        periodic=tuple(getattr(env, "PERIODIC", ())),
        **_optional(env),
    )


def _from_gymnax(name: str, env: Any, values: dict[str, Any]) -> Task:
    from gymnax.environments import spaces

    # `step` restarts a finished episode, which loses the final state that shaping needs.
    defined_in = getattr(getattr(type(env), "step", None), "__module__", "")
    if not defined_in.startswith("gymnax.environments."):
        raise InputError(
            f"--env {name} wraps or overrides gymnax's `step`, which training does not call; "
            "put that logic in `step_env`."
        )
    params = _set_parameters(name, env.default_params, values)
    actions = env.action_space(params)
    if not isinstance(actions, spaces.Discrete):
        kind = "continuous" if isinstance(actions, spaces.Box) else type(actions).__name__
        raise InputError(f"--env {name} has a {kind} action space, and DQN needs discrete actions.")
    foreign = not type(env).__module__.startswith("gymnax.")

    def reset(key: jax.Array, params: Any) -> Start:
        obs, state = env.reset_env(key, params)
        return Start(state, obs)

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        obs, after, reward, terminated, _ = env.step_env(key, state, action, params)
        if foreign:
            # A class written for gymnax before 1.0 reports its time limit as termination. Asking
            # again with a later limit tells the two apart, and the compiler shares the work.
            later = params.replace(max_steps_in_episode=params.max_steps_in_episode + 1)
            terminated = jnp.logical_and(terminated, env.step_env(key, state, action, later)[3])
        return Step(after, obs, reward, terminated, env.is_truncated(after, params))

    max_steps = int(params.max_steps_in_episode)
    return Task(reset, step, params, int(actions.n), max_steps, clocked=True, **_optional(env))


def _optional(env: Any) -> dict[str, Any]:
    for table in ("SIGNALS", "PROFILE"):
        if not isinstance(getattr(env, table, {}), dict):
            raise InputError(f"{table} of --env must be a dict from names to functions.")
    return {
        "signals": dict(getattr(env, "SIGNALS", {})),
        "solved_at": getattr(env, "SOLVED_AT", None),
        "action_names": tuple(getattr(env, "ACTION_NAMES", ())),
        "profile": dict(getattr(env, "PROFILE", {})),
        "draw": getattr(env, "draw", None),
    }
