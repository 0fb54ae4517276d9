"""A stored policy played in its task, for pictures."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent import episodes
from jaxdqn.agent.inputs import Scales
from jaxdqn.agent.loop import Trainer
from jaxdqn.agent.network import Weights, q_values
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.record import Saved
from jaxdqn.agent.task import flatten_obs
from jaxdqn.analysis.policy import Stored
from jaxdqn.analysis.results import Results
from jaxdqn.fast import xla
from jaxdqn.settings.config import Hyper

MAX_STEPS = 5000  # of an episode that is drawn
MAP_POINTS = 150  # a side
MAP_EPISODES = 32


class Episode(NamedTuple):
    """Each step's state, raw observation and action, as NumPy arrays with time first."""

    states: Any
    obs: np.ndarray
    actions: np.ndarray
    legal: np.ndarray | None
    total: float  # the task's own return


class Plane(NamedTuple):
    """Points of the state plane, with the policy's Q-values there."""

    names: list[str]
    points: np.ndarray  # [2, ...]: a grid, or a list of visited points
    q_values: np.ndarray  # [..., actions]


def _weights(problem: Problem, stored: Any) -> Weights:
    return problem.network.weights(stored.params, Scales(**stored.scales))


def forward_of(problem: Problem, stored: Stored) -> Callable[[Any], jax.Array]:
    """A stored network as a function from raw observations [batch, features] to Q-values."""
    weights = _weights(problem, stored)
    return jax.jit(lambda obs: q_values(problem.network.outputs(weights, obs)).T)


@lru_cache(4)
def _recorder(problem: Problem) -> Any:
    def record(stored: Stored, hyper: Hyper, count: int) -> Any:
        weights, key = _weights(problem, stored), jax.random.key(0)
        return episodes.record(problem, weights, key, count, hyper, most=MAX_STEPS)

    options = xla.brief_options(problem.task.obs_shape)
    return jax.jit(record, static_argnums=2, compiler_options=options)


def rehearse(trainer: Trainer, kept: Saved) -> None:
    """Compile what a `Player` of this trainer's runs will need, for networks shaped as `kept`."""
    params, scales = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), kept)
    _recorder(trainer.problem)(Stored(params, scales._asdict(), False), trainer.hyper, 1)


class Player:
    """Plays the networks of one run."""

    def __init__(self, results: Results, run: int) -> None:
        self.results, self.run, self.settings = results, run, results.settings(run)
        builder = results.builder(self.settings)
        self.problem = builder.problem(self.settings)
        self.task, self.params = self.problem.task, builder.task(self.settings).params
        self.hyper = builder.hyper(self.settings)

    def episodes(self, network: str | int = "kept", count: int = 1) -> list[Episode]:
        stored = self.results.stored(self.run, network)
        end, played, steps = jax.device_get(_recorder(self.problem)(stored, self.hyper, count))
        obs = steps.obs.astype(np.float32).reshape(*steps.obs.shape[:2], *self.task.obs_shape)

        def one(i: int) -> Episode:
            taken = (self.task.own_state(played.now.state), obs, steps.action, steps.legal)
            states, seen, actions, legal = jax.tree.map(lambda x: x[played.running[:, i], i], taken)
            return Episode(states, seen, actions, legal, float(end.earned.total[i]))

        return [one(i) for i in range(count)]

    def profile(self, episode: Episode) -> dict[str, np.ndarray]:
        """What the task wants plotted against time, or else the features that vary most."""
        if not self.task.profile:
            return dict(_liveliest(episode.obs, 4))
        return {
            name: np.asarray(jax.vmap(f, (0, None))(episode.states, self.params))
            for name, f in self.task.profile.items()
        }

    def plane(self) -> Plane:
        """A grid where the state is two declared numbers that fix the observation.

        Otherwise the states that the policy visits, by two of their numbers.
        """
        policy, ranges, observe = (
            self.results.policy(self.run),
            self.task.state_ranges,
            self.task.observe,
        )
        if (
            observe
            and len(getattr(ranges, "_fields", ())) == 2
            and self.settings.history == 1
            and not self.task.legal
        ):
            grid = np.stack(np.meshgrid(*(np.linspace(a, b, MAP_POINTS) for a, b in ranges)))
            states = type(ranges)(*jnp.asarray(grid.reshape(2, -1)))
            seen = jax.vmap(lambda state: flatten_obs(observe(state, self.params)))(states)
            obs = np.asarray(seen).reshape(*grid.shape[1:], *self.task.obs_shape)
            return Plane(list(ranges._fields), grid, np.asarray(policy.q_values(obs)))
        played = self.episodes(count=MAP_EPISODES)
        obs = np.concatenate([episode.obs for episode in played])
        if len(fields := getattr(ranges, "_fields", ())) >= 2:
            names = list(fields[:2])
            points = np.hstack([np.stack(episode.states[:2]) for episode in played])
        else:
            features = _liveliest(obs, 2) * 2  # a single feature is plotted against itself
            names, points = [x[0] for x in features[:2]], np.stack([x[1] for x in features[:2]])
        values = np.asarray(policy.q_values(obs))
        if self.task.legal:
            values = np.where(
                np.concatenate([episode.legal for episode in played]), values, -np.inf
            )
        return Plane(names, points, values)


def _liveliest(obs: np.ndarray, count: int) -> list[tuple[str, np.ndarray]]:
    """The `count` features of [steps, ...] that vary most, by name."""
    flat = obs.reshape(len(obs), -1)
    return [(f"obs {i}", flat[:, i]) for i in sorted(np.argsort(-flat.std(axis=0))[:count])]
