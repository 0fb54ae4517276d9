"""Checks on the shapes and types of the user's code. They trace it, and compile nothing."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from jaxdqn.agent.task import Task
from jaxdqn.errors import InputError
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


def _make(maker: Callable[..., Any], outputs: int) -> Any:
    """Give `outputs` to the argument of that name, or else to a first one that has no default."""
    arguments = inspect.signature(maker).parameters
    if named := [name for name in ("outputs", "num_actions") if name in arguments]:
        return maker(**{named[0]: outputs})
    first = next(iter(arguments.values()), None)
    return maker(outputs) if first and first.default is first.empty else maker()


def checked_module(name: str, given: Any, obs_shape: tuple[int, ...], outputs: int) -> nn.Module:
    """The user's network: a linen module, or a class or function that makes one of `outputs`."""
    what = f"--network {name}"
    with blame(what):
        is_maker = inspect.isclass(given) or inspect.isroutine(given)
        module = _make(given, outputs) if is_maker else given
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{what} must be a flax.linen.Module, or make one from the number of outputs."
            )
        out, variables = jax.eval_shape(
            lambda: module.init_with_output(jax.random.key(0), jnp.zeros((2, *obs_shape)))
        )
    if set(variables) != {"params"}:
        raise InputError(f"{what} must have params and no other variables, such as batch_stats.")
    if getattr(out, "shape", None) != (2, outputs):
        raise InputError(
            f"{what} must map a batch of 2 observations to shape (2, {outputs}), "
            f"not {described(out)}."
        )
    with blame(what):
        jax.eval_shape(module.apply, variables, jax.ShapeDtypeStruct((2, *obs_shape), "float32"))
    return module
