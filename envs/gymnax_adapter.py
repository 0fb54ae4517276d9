"""Run a task made of plain functions in any trainer that takes a gymnax environment."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class EnvState(environment.EnvState):
    task: Any


@struct.dataclass
class EnvParams(environment.EnvParams):
    task: Any = None


class GymnaxAdapter(environment.Environment):
    """`GymnaxAdapter(mountain_car)`. The task's state and Params are the field `task`."""

    def __init__(self, task: Any) -> None:
        super().__init__()
        self.task = task

    @property
    def default_params(self) -> EnvParams:
        params = self.task.Params()
        return EnvParams(max_steps_in_episode=params.max_steps, task=params)  # type: ignore[call-arg]

    @property
    def num_actions(self) -> int:
        return self.task.NUM_ACTIONS

    def reset_env(self, key: jax.Array, params: EnvParams) -> tuple[jax.Array, EnvState]:
        state = EnvState(jnp.int32(0), self.task.reset(key, params.task))  # type: ignore[call-arg]
        return self.observe(key, state, None, params), state

    def step_env(self, key: jax.Array, state: EnvState, action: Any, params: EnvParams) -> tuple:
        task_state, reward, terminated = self.task.step(key, state.task, action, params.task)
        state = EnvState(state.time + 1, task_state)  # type: ignore[call-arg]
        return self.observe(key, state, action, params), state, reward, terminated, {}

    def observe(self, key: jax.Array, state: EnvState, action: Any, params: EnvParams) -> jax.Array:
        return self.task.observe(state.task, params.task)

    def action_space(self, params: EnvParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: EnvParams) -> spaces.Box:
        obs, _ = jax.eval_shape(self.reset_env, jax.random.key(0), params)
        return spaces.Box(-jnp.inf, jnp.inf, obs.shape, obs.dtype)
