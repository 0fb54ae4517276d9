"""A run's environments, stepped by an ε-greedy policy whose random actions are held."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent import exploration
from jaxdqn.agent.network import Weights
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.sums import Sum
from jaxdqn.agent.task import Start, Step, start_words
from jaxdqn.agent.types import Episode
from jaxdqn.fast import noise
from jaxdqn.fast.batching import in_any_run
from jaxdqn.fast.layout import LIGHT_START, SKIP_ABOVE
from jaxdqn.settings.config import Hyper


class Actor(NamedTuple):
    """[envs]."""

    now: Start  # the state, and what the agent sees of it
    time: jax.Array  # steps into the episode
    held: jax.Array  # the random action being held
    hold: jax.Array  # steps for which it still is
    true_return: Sum  # of this episode so far
    shaped_return: Sum


class Draws(NamedTuple):
    """The chance in one step of all environments, [envs]."""

    hold: jax.Array  # steps for which to hold a new random action; 0 where the step is greedy
    action: jax.Array  # a random word
    lottery: jax.Array
    key: jax.Array  # [envs, 2], for the env's step
    reset_key: jax.Array  # [envs, 2]
    start: Start | None  # what that key gives, where it is cheap enough to work out ahead


def init(problem: Problem, key: jax.Array, hyper: Hyper) -> Actor:
    n = problem.static.num_envs
    count = jnp.zeros(n, jnp.int32)
    start = problem.reset(jax.random.split(key, n), hyper)
    return Actor(start, count, count, count, Sum.zeros(n), Sum.zeros(n))


def draw(
    problem: Problem, key: jax.Array, steps: jax.Array, progress: jax.Array, hyper: Hyper
) -> Draws:
    """The draws of some `steps`, [steps, envs]. They depend on the key and the step alone."""
    bits = noise.spread(noise.words(key, steps, 8).T, problem.static.num_envs)
    chance, longest = exploration.chances(problem.static, progress, hyper)
    reset_keys = jnp.stack([bits[6], bits[7]], axis=-1)
    reset = jax.vmap(lambda keys: problem.reset(noise.as_key(keys), hyper))
    return Draws(
        hold=jnp.where(noise.unit(bits[0]) < chance, 1 + noise.below(bits[1], longest), 0),
        action=bits[2],
        lottery=noise.unit(bits[3]),
        key=jnp.stack([bits[4], bits[5]], axis=-1),
        reset_key=reset_keys,
        start=reset(reset_keys) if start_words(problem.task) <= LIGHT_START else None,
    )


def random_action(bits: jax.Array, count: int, legal: jax.Array | None) -> jax.Array:
    """Uniform among the legal actions, [envs]."""
    if legal is None:
        return noise.below(bits, count)
    before = jnp.cumsum(legal, axis=1, dtype=jnp.int32)
    passed = before[:, :-1] <= noise.below(bits, before[:, -1].astype(jnp.uint32))[:, None]
    return passed.sum(axis=1, dtype=jnp.int32)


def act(
    problem: Problem, actor: Actor, weights: Weights, draws: Draws
) -> tuple[Actor, jax.Array, jax.Array]:
    """Go on with a held action while it is legal, or draw a new one, or else act greedily.

    Returns the actions, and which of them cut an n-step return: those that are not greedy.
    """
    _, obs, legal = actor.now
    holding = actor.hold > 0
    if legal is not None:
        holding &= jnp.take_along_axis(legal, actor.held[:, None], axis=1)[:, 0]
    fresh = random_action(draws.action, problem.task.num_actions, legal)
    held, hold = jnp.where(holding, actor.held, fresh), jnp.where(holding, actor.hold, draws.hold)

    def greedy() -> jax.Array:
        return problem.network.greedy(weights, obs, legal)

    cuts = problem.static.cut_returns
    skip = len(hold) == 1 and problem.network.size > SKIP_ABOVE and not cuts
    best = jax.lax.cond(hold[0] > 0, lambda: held, greedy) if skip else greedy()
    action = jnp.where(hold > 0, held, best)
    return actor._replace(held=held, hold=hold), action, (action != best) & bool(cuts)


def follow(
    problem: Problem,
    actor: Actor,
    out: Step,
    shaped: jax.Array,
    draws: Draws,
    progress: jax.Array,
    hyper: Hyper,
) -> tuple[Actor, jax.Array, Episode]:
    """Move on, restarting the episodes that ended. Returns which did, and each episode so far."""
    time, hold = actor.time + 1, jnp.maximum(actor.hold - 1, 0)
    true, shaped_sum = actor.true_return.add(out.reward), actor.shaped_return.add(shaped)
    last = out.terminated | out.truncated | (time >= problem.task.max_steps)
    progress = jnp.broadcast_to(progress, last.shape)
    episode = Episode(true.total, shaped_sum.total, time, out.terminated, progress, draws.lottery)

    counts = jax.tree.map(
        lambda x: jnp.where(last, 0, x), (time, actor.held, hold, true, shaped_sum)
    )

    def restart() -> Start:
        return select(
            last, draws.start or problem.reset(noise.as_key(draws.reset_key), hyper), out.now
        )

    now = (
        restart() if draws.start else jax.lax.cond(in_any_run(last.any()), restart, lambda: out.now)
    )
    return Actor(now, *counts), last, episode


def select(condition: jax.Array, chosen: Any, other: Any) -> Any:
    """`where` on trees whose leading axes are those of `condition`."""

    def where(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(where, chosen, other)
