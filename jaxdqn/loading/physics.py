"""Env parameters that are drawn anew for each episode."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.task import Start, Step, Task, with_values


class Drawn(NamedTuple):
    state: Any
    values: dict[str, jax.Array]


def with_random(task: Task, ranges: dict[str, tuple[float, float]]) -> Task:
    """`task`, whose reset and step get parameters that are uniform in `ranges`.

    Signals, shapings and controllers get the middle of each range: like the agent, they do not know
    an episode's own.
    """

    def reset(key: jax.Array, params: Any) -> Start:
        values = {
            name: jax.random.uniform(jax.random.fold_in(key, 1000 + i), (), jnp.float32, *ends)
            for i, (name, ends) in enumerate(sorted(ranges.items()))
        }
        start = task.reset(key, with_values(params, values))
        return start._replace(state=Drawn(start.state, values))

    def step(key: jax.Array, state: Drawn, action: Any, params: Any) -> Step:
        out = task.step(key, state.state, action, with_values(params, state.values))
        return out._replace(state=state._replace(state=out.state))

    return replace(
        task,
        reset=reset,
        step=step,
        own_state=lambda s: s.state,
        clocked=False,
        optimal_return=None,
    )
