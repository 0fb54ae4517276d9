"""What the trainer knows of a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Signal = Callable[[Any, Any], jax.Array]  # (state, params) -> a scalar


class Start(NamedTuple):
    """Where an environment is."""

    state: Any
    obs: Any
    legal: Any = None  # [actions], if the task has a mask


class Step(NamedTuple):
    state: Any
    obs: Any
    reward: jax.Array
    terminated: jax.Array  # the task ended: nothing follows
    truncated: jax.Array  # it was cut short before `max_steps`: the future still counts
    legal: Any = None
    fault: Any = None  # if the task is `checked`: an index into FAULTS plus 1, or 0

    @property
    def now(self) -> Start:
        return Start(self.state, self.obs, self.legal)


@dataclass(frozen=True)
class Task:
    """One environment's dynamics and what it declares. Nothing here resets or counts time."""

    reset: Callable[[jax.Array, Any], Start]  # (key, params)
    step: Callable[[jax.Array, Any, jax.Array, Any], Step]  # (key, state, action, params)
    params: Any
    num_actions: int
    max_steps: int
    clocked: bool = False  # its state counts the steps in a field `time`, as gymnax's do
    own_state: Callable[[Any], Any] = lambda state: state  # what the user's functions see
    observe: Callable[[Any, Any], Any] | None = None  # where a state alone fixes the observation
    obs_shape: tuple[int, ...] = ()  # of a raw observation; set by `for_training`
    obs_are_bytes: bool = False
    masked: bool = False
    checked: bool = False
    obs_range: Any = None  # (low, high)
    signals: Mapping[str, Signal] = field(default_factory=dict)
    solved_at: float | None = None
    optimal_return: float | None = None
    state_ranges: Any = None  # a state of (low, high) pairs
    periodic: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    profile: Mapping[str, Signal] = field(default_factory=dict)
    draw: Callable[[Any, Any], list[Any]] | None = None


def with_values(params: Any, values: Mapping[str, Any]) -> Any:
    """`params`, a dataclass or a NamedTuple, with some fields replaced."""
    if not values:
        return params
    if is_dataclass(params) and not isinstance(params, type):
        return replace(params, **values)
    return params._replace(**values)


def start_words(task: Task) -> int:
    """The numbers in one environment's state and observation."""
    start = jax.eval_shape(lambda: task.reset(jax.random.key(0), task.params))
    return sum(leaf.size for leaf in jax.tree.leaves(start))


def flatten_obs(obs: Any) -> jax.Array:
    """One observation, an array of any shape or a tree of them, as a float32 vector."""
    return jnp.concatenate([jnp.ravel(jnp.asarray(x, jnp.float32)) for x in jax.tree.leaves(obs)])


def for_training(task: Task, history: int) -> Task:
    """`task` with flat float32 observations, `history` of them stacked newest first."""

    def settled(tree: Any) -> Any:  # no Python scalars, whose type would change inside a loop
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)

    def reset(key: jax.Array, params: Any) -> Start:
        state, raw, _ = task.reset(key, params)
        frame = flatten_obs(raw)
        obs = jnp.pad(frame, (0, (history - 1) * frame.size))
        return Start((settled(state), obs[: -frame.size]), obs)

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        state, past = state
        with jax.default_matmul_precision("highest"):  # a GPU would round the physics to TF32
            out = task.step(key, state, action, params)
        frame = flatten_obs(out.obs)
        # Concatenated, because shifting frames in place has been miscompiled on CPU.
        obs = jnp.concatenate([frame, past])
        return Step(
            (settled(out.state), obs[: -frame.size]),
            obs,
            jnp.asarray(out.reward, jnp.float32).reshape(()),
            jnp.asarray(out.terminated, bool).reshape(()),
            jnp.asarray(out.truncated, bool).reshape(()),
        )

    raw, flat = jax.eval_shape(
        lambda: [f(jax.random.key(0), task.params)[1] for f in (task.reset, reset)]
    )
    shape = getattr(raw, "shape", flat.shape)  # a tree of arrays is seen flat
    if history > 1:
        shape = (history, *shape) if len(shape) > 1 else flat.shape
    return replace(task, reset=reset, step=step, own_state=lambda s: s[0], obs_shape=shape)
