"""Everything about a run that fixes its compiled program."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from jaxdqn.agent.network import Network
from jaxdqn.agent.task import Start, Step, Task, action_of, with_values
from jaxdqn.agent.types import Admission, Optimizer, Sample, Shaping, Transition
from jaxdqn.settings.config import Hyper, Static


@dataclass(frozen=True, eq=False)
class Problem:
    static: Static
    task: Task
    network: Network
    shaping: Shaping
    rule: Callable[[Sample, Hyper], Any]
    needs: Sample  # for each field, whether the rule reads it
    optimizer: Optimizer
    admission: Admission | None

    @property
    def features(self) -> int:
        return math.prod(self.task.obs_shape)

    def params(self, hyper: Hyper) -> Any:
        return with_values(self.task.params, hyper.env)

    def reset(self, keys: jax.Array, hyper: Hyper) -> Start:
        """Start an episode for each key."""
        return jax.vmap(lambda key: self.task.reset(key, self.params(hyper)))(keys)

    def step(self, keys: jax.Array, states: Any, actions: jax.Array, hyper: Hyper) -> Step:
        """Step each environment."""
        params = self.params(hyper)
        return jax.vmap(lambda k, s, a: self.task.step(k, s, a, params))(keys, states, actions)

    def shape(
        self, memory: Any, states: Any, actions: jax.Array, out: Step, progress: Any, hyper: Hyper
    ) -> tuple[Any, jax.Array]:
        """The shaping's new memory, and the shaped rewards of a step."""
        own, actions = self.task.own_state, action_of(self.task.actions, actions)
        moved = Transition(
            own(states), actions, own(out.state), out.terminated, hyper.gamma, progress
        )
        memory, terms = self.shaping.apply(memory, moved, self.params(hyper), hyper)
        return memory, out.reward + hyper.coef * terms
