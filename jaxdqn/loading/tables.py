"""Gymnasium's tasks. Those that publish a transition table become plain functions."""

import warnings
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.errors import InputError
from jaxdqn.loading.classes import SAFEGUARD

HARMLESS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics")


def is_gymnasium(env: Any) -> bool:
    bases = (env if isinstance(env, type) else type(env)).__mro__
    return any(base.__module__.split(".")[0] in ("gymnasium", "gym") for base in bases)


def not_jax(name: str) -> InputError:
    return InputError(
        f"--env {name} is a Gymnasium task, written in Python and not in JAX, so it cannot be "
        "compiled into the training loop. Only those with a transition table load (Taxi, "
        "CliffWalking, FrozenLake). Use a gymnax id, or write its reset and step with jax.numpy as "
        "in docs/own-task.md."
    )


def registered() -> list[str]:
    import gymnasium

    return list(gymnasium.registry)


def by_id(name: str) -> Any:
    import gymnasium

    if not str(gymnasium.spec(name).entry_point).startswith("gymnasium.envs.toy_text"):
        raise not_jax(name)
    with warnings.catch_warnings(action="ignore"):
        return gymnasium.make(name)


def as_functions(name: str, env: Any) -> Any:
    inner = getattr(env, "unwrapped", None)
    if not hasattr(inner, "P") or not hasattr(inner, "initial_state_distrib"):
        raise not_jax(name)
    assert inner is not None
    limit, wrapper = None, env
    while wrapper is not inner:
        if type(wrapper).__name__ not in HARMLESS:
            raise InputError(
                f"--env {name} is wrapped in {type(wrapper).__name__}, which its transition table "
                "does not show; remove that."
            )
        limit, wrapper = limit or vars(wrapper).get("_max_episode_steps"), wrapper.env
    if getattr(inner, "fickle_passenger", False):
        raise InputError(f"The transition table of --env {name} does not show fickle_passenger.")

    states, actions = len(inner.P), len(inner.P[0])
    most = max(len(outcomes) for row in inner.P.values() for outcomes in row.values())
    table = np.zeros((states, actions, most, 4))
    for state, action in np.ndindex(states, actions):
        outcomes = inner.P[state][action]
        table[state, action, : len(outcomes)] = outcomes
    chances, targets, rewards, ends = np.moveaxis(table, -1, 0)

    def drawn(key: jax.Array, chances: np.ndarray, *row: jax.Array) -> jax.Array:
        total = chances.cumsum(axis=-1)
        limits = jnp.asarray(total[..., :-1] / total[..., -1:], jnp.float32)[row]
        return (limits <= jax.random.uniform(key)).sum(dtype=jnp.int32)

    def step(key: jax.Array, state: jax.Array, action: jax.Array, params: Any) -> tuple:
        place = state, action, drawn(key, chances, state, action) if most > 1 else 0
        columns = (targets, jnp.int32), (rewards, jnp.float32), (ends, bool)
        return tuple(jnp.asarray(x, kind)[place] for x, kind in columns)

    class Params(NamedTuple):
        max_steps: int = limit or SAFEGUARD

    return SimpleNamespace(
        Params=Params,
        reset=lambda key, params: drawn(key, np.asarray(inner.initial_state_distrib, float)),
        step=step,
        observe=lambda state, params: state,
        NUM_ACTIONS=actions,
        OBS_CATEGORIES=states,
        SOLVED_AT=getattr(env.spec, "reward_threshold", None),
    )
