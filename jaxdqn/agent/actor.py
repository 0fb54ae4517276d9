"""A run's environments, stepped by an ε-greedy policy whose random actions are held."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.experience import Experience
from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.sums import Sum
from jaxdqn.agent.task import Step
from jaxdqn.fast import noise

SKIP_ABOVE = 10_000  # weights from which a branch is cheaper than a needless forward pass


class Actor(NamedTuple):
    state: Any  # [envs]
    obs: jax.Array  # [envs, features]
    time: jax.Array  # [envs]: steps into the episode
    held: jax.Array  # the random action being held
    hold: jax.Array  # steps for which it still is
    returns: tuple[Sum, Sum]  # this episode's true and shaped return so far
    finished: tuple[jax.Array, ...]  # episodes, and the sums of true, shaped and terminated


class Draws(NamedTuple):
    """The chance in one step of all environments, [envs]."""

    hold: jax.Array  # steps for which to hold `action`; 0 where the step is greedy
    action: jax.Array
    lottery: jax.Array
    key: jax.Array  # [envs, 2], for the env's step
    start: Any  # the state and observation that follow if the episode ends


def init(problem: Problem, key: jax.Array, hyper: Hyper) -> Actor:
    n = problem.settings.num_envs
    state, obs = problem.reset(jax.random.split(key, n), hyper)
    count, total = jnp.zeros(n, jnp.int32), jnp.zeros(n, jnp.float32)
    return Actor(state, obs, count, count, count, (Sum.zeros(n), Sum.zeros(n)), (total,) * 4)


def epsilon(progress: jax.Array, hyper: Hyper) -> jax.Array:
    """ε when the share `progress` of the run is done."""
    decayed = jnp.where(progress < hyper.eps_fraction, progress / hyper.eps_fraction, 1)
    return hyper.eps_start + decayed * (hyper.eps_end - hyper.eps_start)


def draw(problem: Problem, key: jax.Array, steps: jax.Array, eps: jax.Array, hyper: Hyper) -> Draws:
    """The draws of many steps at once, [steps, envs], which is far cheaper than step by step."""
    bits = noise.spread(noise.words(key, steps, 8).T, problem.settings.num_envs)
    explore = noise.unit(bits[0]) < eps[:, None]
    reset_keys = noise.as_key(jnp.stack([bits[6], bits[7]], axis=-1))
    return Draws(
        hold=jnp.where(explore, 1 + noise.below(bits[1], hyper.hold), 0),
        action=noise.below(bits[2], problem.task.num_actions),
        lottery=noise.unit(bits[3]),
        key=jnp.stack([bits[4], bits[5]], axis=-1),
        start=jax.vmap(lambda keys: problem.reset(keys, hyper))(reset_keys),
    )


def select(condition: jax.Array, chosen: Any, other: Any) -> Any:
    """`where` on trees whose leading axis is that of `condition`."""
    return jax.tree.map(
        lambda a, b: jnp.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, other
    )


def to_experience(
    obs: jax.Array, action: jax.Array, out: Step, shaped: jax.Array, hyper: Hyper, **episode: Any
) -> Experience:
    """A time limit keeps its discount: only termination cuts off the future."""
    discount = jnp.where(out.terminated, 0, hyper.gamma)
    return Experience(obs, action, shaped * hyper.reward_scale, discount, out.obs, **episode)


def step(
    problem: Problem, actor: Actor, weights: Any, draws: Draws, hyper: Hyper
) -> tuple[Actor, Experience]:
    """Act, step and shape in every environment, and restart those whose episode ended."""
    held = jnp.where(actor.hold > 0, actor.held, draws.action)
    hold = jnp.where(actor.hold > 0, actor.hold, draws.hold)

    network = problem.network
    if problem.settings.num_envs == 1 and network.size > SKIP_ABOVE:
        action = jax.lax.cond(hold[0] > 0, lambda: held, lambda: network.greedy(weights, actor.obs))
    else:
        action = jnp.where(hold > 0, held, network.greedy(weights, actor.obs))

    out, shaped = problem.step(noise.as_key(draws.key), actor.state, action, hyper)
    last = out.terminated | out.truncated | (actor.time + 1 >= problem.task.max_steps)
    returns = (actor.returns[0].add(out.reward), actor.returns[1].add(shaped))
    experience = to_experience(
        actor.obs, action, out, shaped, hyper, last=last, episode_return=returns[0].total
    )

    state, obs = select(last, draws.start, (out.state, out.obs))
    summary = zip(actor.finished, (last, *(x.total for x in returns), out.terminated), strict=True)
    finished = tuple(jnp.where(last, total + x, total) for total, x in summary)
    time, hold, returns = jax.tree.map(
        lambda x: jnp.where(last, 0, x), (actor.time + 1, jnp.maximum(hold - 1, 0), returns)
    )
    return Actor(state, obs, time, held, hold, returns, finished), experience
