"""What the trainer knows of a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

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

    @property
    def now(self) -> Start:
        return Start(self.state, self.obs, self.legal)


class Id(NamedTuple):
    """A feature of the observation that names one of several things."""

    feature: int
    first: int
    size: int
    declared: bool = True  # or else it only looks like one, and is also read as a quantity


class Given(NamedTuple):
    """In place of an action's number: what the env's step takes, from a controller."""

    value: Any
    valid: jax.Array


class Actions(NamedTuple):
    """What an env's step is given for each action, where that is not simply its number."""

    values: np.ndarray  # [actions, ...]
    names: tuple[str, ...] = ()  # of the last axis, if it takes a dict


@dataclass(frozen=True)
class Task:
    """One environment's dynamics and what it declares. Nothing here resets or counts time."""

    reset: Callable[[jax.Array, Any], Start]  # (key, params)
    step: Callable[
        [jax.Array, Any, jax.Array, Any], Step
    ]  # (key, state, an action's number, params)
    params: Any
    num_actions: int
    max_steps: int
    actions: Actions | None = None
    legal: Callable[[Any, Any], Any] | None = None  # (the env's own state, params) -> [actions]
    time_limit: str = "auto"  # or what the task declares: truncates or terminates
    has_limit: bool = True  # or else `max_steps` is only a safeguard
    clocked: bool = False  # its state counts the steps in a field `time`, as gymnax's do
    own_state: Callable[[Any], Any] = lambda state: state  # what the user's functions see
    observe: Callable[[Any, Any], Any] | None = None  # where a state alone fixes the observation
    ids: tuple[Id, ...] | None = None  # None: the task does not say
    obs_shape: tuple[
        int, ...
    ] = ()  # of a raw observation; this and the next are set by `for_training`
    obs_are_bytes: bool = False
    obs_range: Any = None  # (low, high)
    signals: Mapping[str, Signal] = field(default_factory=dict)
    solved_at: float | None = None
    optimal_return: float | None = None
    state_ranges: Any = None  # a state of (low, high) pairs
    periodic: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    profile: Mapping[str, Signal] = field(default_factory=dict)
    draw: Callable[[Any, Any], list[Any]] | None = None

    def faults(self, now: Start) -> jax.Array | None:
        """Of environments whose episodes go on: [envs, 2], as FAULTS. None if there can be none."""
        declared = np.array([i[:3] for i in self.ids or () if i.declared], np.int32)
        if now.legal is None and not len(declared):
            return None
        stuck = stray = jnp.zeros(len(now.obs), bool)
        if now.legal is not None:
            stuck = ~now.legal.any(axis=1)
        if len(declared):
            place = now.obs[:, declared[:, 0]].astype(jnp.float32) - declared[:, 1]
            stray = ~((place >= 0) & (place < declared[:, 2]) & (place == jnp.floor(place))).all(1)
        return jnp.stack([stuck, stray], axis=1)


def action_of(actions: Actions | None, number: Any) -> Any:
    """What an env's step is given, for one action's number or a batch of them."""
    if isinstance(number, Given):
        return number.value
    if actions is None:
        return number
    value = jnp.asarray(actions.values)[number]
    return {name: value[..., i] for i, name in enumerate(actions.names)} if actions.names else value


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


def flatten_obs(obs: Any, dtype: Any = jnp.float32) -> jax.Array:
    """One observation, an array of any shape or a tree of them, as a vector."""
    return jnp.concatenate([jnp.ravel(jnp.asarray(x, dtype)) for x in jax.tree.leaves(obs)])


def settled(tree: Any) -> Any:
    """With arrays for Python's numbers, whose type would change inside a loop."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), tree)


class Timed(NamedTuple):
    state: Any
    elapsed: jax.Array


def with_deadline(task: Task) -> Task:
    """`task`, terminating at its time limit."""

    def reset(key: jax.Array, params: Any) -> Start:
        start = task.reset(key, params)
        return start._replace(state=Timed(start.state, jnp.int32(0)))

    def step(key: jax.Array, state: Timed, action: jax.Array, params: Any) -> Step:
        out, elapsed = task.step(key, state.state, action, params), state.elapsed + 1
        ended = out.terminated | (elapsed >= task.max_steps)
        return out._replace(state=Timed(out.state, elapsed), terminated=ended)

    own = task.own_state
    return replace(task, reset=reset, step=step, own_state=lambda s: own(s.state), clocked=False)


def for_training(task: Task, history: int, as_bytes: bool = False) -> Task:
    """`task` with masks, and flat observations: `history` of them stacked newest first.

    `as_bytes` says that bytes can hold them, whatever their type.
    """
    raw = jax.eval_shape(lambda: task.reset(jax.random.key(0), task.params).obs)
    as_bytes |= all(x.dtype in (jnp.uint8, bool) for x in jax.tree.leaves(raw))
    dtype, size = jnp.uint8 if as_bytes else jnp.float32, sum(x.size for x in jax.tree.leaves(raw))

    def mask(state: Any, params: Any) -> jax.Array | None:
        return task.legal and jnp.asarray(task.legal(task.own_state(state), params), bool)

    def reset(key: jax.Array, params: Any) -> Start:
        state, raw, _ = task.reset(key, params)
        obs = jnp.pad(flatten_obs(raw, dtype), (0, (history - 1) * size))
        return Start((settled(state), obs[:-size]), obs, mask(state, params))

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        state, past = state
        with jax.default_matmul_precision("highest"):  # a GPU would round the physics to TF32
            out = task.step(key, state, action, params)
        # Concatenated, because shifting frames in place has been miscompiled on CPU.
        obs = jnp.concatenate([flatten_obs(out.obs, dtype), past])
        return Step(
            (settled(out.state), obs[:-size]),
            obs,
            jnp.asarray(out.reward, jnp.float32).reshape(()),
            jnp.asarray(out.terminated, bool).reshape(()),
            jnp.asarray(out.truncated, bool).reshape(()),
            mask(out.state, params),
        )

    shape = getattr(raw, "shape", (size,))  # a tree of arrays is seen flat
    if history > 1:
        shape = (history, *shape) if len(shape) > 1 else (history * size,)
    return replace(
        task,
        reset=reset,
        step=step,
        own_state=lambda state: task.own_state(state[0]),
        obs_shape=shape,
        obs_are_bytes=as_bytes,
    )
