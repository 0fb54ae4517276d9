"""Checks on the shapes and types of the user's code. They trace it, and compile nothing."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.task import Task
from jaxdqn.errors import InputError
from jaxdqn.loading.spaces import MAX_CELLS
from jaxdqn.loading.user_code import blame

MAX_ACTIONS = 100_000
MAX_EPISODE = 10_000_000


def described(x: Any) -> str:
    return f"{x.dtype} of shape {x.shape}" if hasattr(x, "shape") else type(x).__name__


def require_scalar(what: str, x: Any) -> None:
    if getattr(x, "size", 0) != 1 or x.dtype.kind not in "biuf":
        raise InputError(f"{what} must be one real number, not {described(x)}.")


def require_same(
    what: str, first: Any, later: Any, calls: tuple[str, str] = ("reset", "step")
) -> None:
    if len({jax.tree.structure(first), jax.tree.structure(later)}) > 1:
        raise InputError(
            f"{what} has a different structure after {calls[1]} than after {calls[0]}."
        )
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(later), strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise InputError(
                f"{what}{jax.tree_util.keystr(path)} is {described(a)} after {calls[0]} "
                f"but {described(b)} after {calls[1]}."
            )


def check_task(name: str, task: Task) -> None:
    for what, value, most in (
        ("number of actions", task.num_actions, MAX_ACTIONS),
        ("time limit (max_steps)", task.max_steps, MAX_EPISODE),
    ):
        if not isinstance(value, int | np.integer) or not 1 <= value <= most:
            raise InputError(
                f"The {what} of --env {name} must be a whole number from 1 to {most:,}, "
                f"not {value!r}."
            )
    with blame(f"reset of --env {name}"):
        state, obs, _ = jax.eval_shape(lambda: task.reset(jax.random.key(0), task.params))
    with blame(f"step of --env {name}"):
        out = jax.eval_shape(
            lambda state: task.step(jax.random.key(0), state, jnp.int32(0), task.params), state
        )
    features = sum(leaf.size for leaf in jax.tree.leaves(obs))
    if not features:
        raise InputError(f"The observation of --env {name} is empty.")
    require_same(f"In --env {name}, state", state, out.state)
    as_seen = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, "float32"), (obs, out.obs))
    require_same(f"In --env {name}, the observation", *as_seen)
    require_scalar(f"The reward of --env {name}", out.reward)
    if getattr(out.terminated, "size", 0) != 1 or out.terminated.dtype != bool:
        raise InputError(
            f"`terminated` of --env {name} must be one bool, not {described(out.terminated)}."
        )
    if legal := task.legal:
        with blame(f"legal of --env {name}", "It is legal(state, params)."):
            mask = jax.eval_shape(
                lambda x: jnp.asarray(legal(task.own_state(x), task.params)), state
            )
        if mask.shape != (task.num_actions,) or mask.dtype != bool:
            raise InputError(
                f"legal of --env {name} must return a bool for each of its {task.num_actions} "
                f"actions, not {described(mask)}."
            )
    if (cells := sum(i.size for i in task.ids or ())) > MAX_CELLS:
        raise InputError(
            f"The ids of --env {name} (OBS_CATEGORIES, or its space) take {cells:,} values; the "
            f"limit is {MAX_CELLS:,}."
        )
    if task.obs_range is not None:
        with blame(f"OBS_RANGE of --env {name}"):
            ends = np.asarray(task.obs_range, float)
        if ends.size != 2 * features or len(ends) != 2:
            raise InputError(
                f"OBS_RANGE of --env {name} must be {features} lows and {features} highs."
            )
        low, high = ends
        if not (np.isfinite(high - low) & (high > low)).all():
            raise InputError(f"OBS_RANGE of --env {name} must be finite, with low below high.")
