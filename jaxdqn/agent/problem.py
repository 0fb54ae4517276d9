"""Everything about a run that fixes its compiled program."""

import math
from dataclasses import dataclass
from typing import Any

import jax

from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.network import Network
from jaxdqn.agent.shaping import Shaping, Transition
from jaxdqn.agent.task import Step, Task, with_values
from jaxdqn.settings.config import Settings


@dataclass(frozen=True)
class Problem:
    settings: Settings  # only the static ones may be read; the others arrive in Hyper
    task: Task
    shaping: Shaping
    network: Network

    @property
    def features(self) -> int:
        return math.prod(self.task.obs_shape)

    def params(self, hyper: Hyper) -> Any:
        return with_values(self.task.params, hyper.env)

    def reset(self, keys: jax.Array, hyper: Hyper) -> tuple[Any, jax.Array]:
        """Start an episode for each key: the states, and observations as the network sees them."""
        state, obs = jax.vmap(lambda key: self.task.reset(key, self.params(hyper)))(keys)
        return state, hyper.encode(obs)

    def step(
        self, keys: jax.Array, states: Any, actions: jax.Array, hyper: Hyper
    ) -> tuple[Step, jax.Array]:
        """Step each environment: what happened, with observations encoded, and shaped rewards."""
        params, own = self.params(hyper), self.task.own_state

        def one(key: jax.Array, state: Any, action: jax.Array) -> tuple[Step, jax.Array]:
            out = self.task.step(key, state, action, params)
            moved = Transition(own(state), action, own(out.state), out.terminated, hyper.gamma)
            shaped = out.reward + self.shaping(moved, params, hyper)
            return out._replace(obs=hyper.encode(out.obs)), shaped

        return jax.vmap(one)(keys, states, actions)
