"""The seams: what a shaping, a rule, an optimiser and an admission rule are given and return.

A user's function may also take keyword-only numbers, which `--param` sets.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import optax

from jaxdqn.settings.config import Hyper


class Transition(NamedTuple):
    """What a shaping is given: one step of one environment."""

    state: Any
    action: jax.Array
    next_state: Any
    terminated: jax.Array
    gamma: jax.Array
    progress: jax.Array | float = 0.0  # the share of the run's steps that came before


class Sample(NamedTuple):
    """What a rule is given: one transition from replay, and what the networks make of it.

    Rewards and values share a unit of the trainer's choosing. For a rule with several outputs an
    action, each value below has a last axis of that length. Gradients flow through the first two.
    """

    q: jax.Array  # the online network's value of the action taken
    q_values: jax.Array  # [actions]: of every action
    next_value: jax.Array  # the target network's value of the greedy next action, as --double picks
    target_values: jax.Array  # [actions]: the target network's, at the observation
    next_values: jax.Array  # [actions]: the online network's, at the next one
    next_target_values: jax.Array  # [actions]
    action: jax.Array
    reward: jax.Array  # shaped, and summed over --n-step steps
    discount: jax.Array  # γⁿ, or 0 after termination
    legal: jax.Array  # [actions]
    next_legal: jax.Array  # [actions]


class Rule(NamedTuple):
    """How a network learns from a sample. A plain function is a Rule with one output.

    `update(sample)` returns the TD error, to which `--loss` is applied; or else a loss of its own
    and the TD error. An action's Q-value is the mean of its `outputs`.
    """

    update: Callable[..., Any]
    outputs: int = 1


class Episode(NamedTuple):
    """What an admission rule is given: a finished episode."""

    true_return: jax.Array
    shaped_return: jax.Array
    steps: jax.Array
    terminated: jax.Array  # or else it reached the time limit
    progress: jax.Array
    chance: jax.Array  # uniform in [0, 1), for a lottery


class Shaping(Protocol):
    def init(self, params: Any, hyper: Hyper) -> Any:
        """The memory of a new run; None if it needs none."""

    def apply(
        self, memory: Any, transitions: Transition, params: Any, hyper: Hyper
    ) -> tuple[Any, jax.Array]:
        """The new memory, and the terms to add to the rewards of all environments, [envs]."""


class Admission(Protocol):
    def init(self, hyper: Hyper) -> Any:
        """The memory of a new run; None if it needs none."""

    def apply(self, memory: Any, episode: Episode, hyper: Hyper) -> tuple[Any, jax.Array]:
        """The new memory, and whether the episode enters replay."""


class Optimizer(NamedTuple):
    make: Callable[[jax.Array, Hyper], optax.GradientTransformation]  # from the learning rate
    elementwise: bool = False  # then it need not see the layers apart
