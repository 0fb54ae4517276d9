"""The DQN update."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxdqn.agent.experience import Batch
from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.network import SLICE, best_action, flatten
from jaxdqn.agent.problem import Problem

LOSSES = {"squared": optax.l2_loss, "huber": optax.huber_loss}
ADAM = optax.scale_by_adam()


class Learner(NamedTuple):
    params: jax.Array  # [size]: flat, so that the optimiser is a few kernels in all
    target_params: jax.Array  # [size]
    adam: Any  # its `count` is the number of updates made
    sums: tuple[jax.Array, jax.Array]  # [batch]: TD loss and Q, summed since the last evaluation


def init(problem: Problem, key: jax.Array) -> Learner:
    params = problem.network.init(key)
    sums = jnp.zeros(problem.settings.batch_size, jnp.float32)
    return Learner(params, params, ADAM.init(params), (sums, sums))


def _at_action(values: jax.Array, action: jax.Array, count: int) -> jax.Array:
    """[count, batch]: `values` in each column's row `action`, and 0 elsewhere."""
    return jnp.where(jnp.arange(count)[:, None] == action, values, 0)


@jax.custom_vjp
def _pick(q_values: jax.Array, action: jax.Array) -> jax.Array:
    """Each column's value at its action. Selects fuse, where a gather would not."""
    if len(q_values) > 8:
        return _at_action(q_values, action, len(q_values)).sum(axis=0)
    return reduce(jnp.add, [jnp.where(action == i, q, 0) for i, q in enumerate(q_values)])


_pick.defvjp(  # the rows' own gradients would be padded and added, in a scalar loop
    lambda q_values, action: (_pick(q_values, action), (q_values, action)),
    lambda saved, g: (_at_action(g, saved[1], len(saved[0])), None),
)


def target_values(problem: Problem, target_weights: Any, next_obs: jax.Array) -> jax.Array:
    """All that an update needs of the target network: [actions, batch], or its max, [1, batch]."""
    q_values = problem.network.q_values(target_weights, next_obs)
    return q_values if problem.settings.double else _pick(q_values, best_action(q_values))[None]


def _in_slices(gradient_of: Callable[[tuple], tuple], weights: Any, rows: tuple) -> tuple:
    """`gradient_of(rows)`. A CPU adds it up over slices, if a large batch divides evenly."""
    count = len(rows[0])
    size = next((n for n in range(SLICE, SLICE // 2, -1) if count % n == 0), count)
    if size == count:
        return gradient_of(rows)

    def add(total: Any, some: Any) -> tuple[Any, Any]:
        gradient, by_row = gradient_of(some)
        return jax.tree.map(jnp.add, total, gradient), by_row

    def sliced(rows: tuple) -> tuple:
        slices = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), rows)
        total, by_row = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, weights), slices)
        return total, jax.tree.map(jnp.ravel, by_row)

    return jax.lax.platform_dependent(rows, cpu=sliced, default=gradient_of)


def update(
    problem: Problem,
    learner: Learner,
    batch: Batch,
    next_values: jax.Array,
    importance: jax.Array | float,
    lr: jax.Array,
    ready: jax.Array,
    hyper: Hyper,
) -> tuple[Learner, jax.Array]:
    """One step of Adam on the TD loss, and the TD errors. `next_values` are `target_values`.

    Until `ready` the gradient is zero, which leaves a fresh Adam as it is, without a branch.
    """
    network = problem.network
    weights = network.unflatten(learner.params)
    if problem.settings.double:
        next_value = _pick(next_values, network.greedy(weights, batch.next_obs))
    else:
        next_value = next_values[0]
    target = batch.reward + batch.discount * next_value

    def loss(weights: Any, rows: tuple) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        obs, action, target, share = rows
        q = _pick(network.q_values(weights, obs), action)
        losses = jnp.asarray(LOSSES[problem.settings.loss](q, target))
        return jnp.sum(share * losses) / len(batch.obs), (losses, q)

    rows = batch.obs, batch.action, target, jnp.broadcast_to(ready * importance, target.shape)
    gradient, (losses, q) = _in_slices(
        partial(jax.grad(loss, has_aux=True), weights), weights, rows
    )
    flat, limit = flatten(gradient), jnp.where(hyper.grad_clip > 0, hyper.grad_clip, jnp.inf)
    # As `jnp.clip`, which costs twice as much on CPU.
    flat = jnp.where(flat > limit, limit, jnp.where(flat < -limit, -limit, flat))
    direction, adam = ADAM.update(flat, learner.adam)
    learner = learner._replace(
        params=learner.params - lr * direction,
        adam=adam._replace(count=learner.adam.count + ready),  # type: ignore[union-attr]
        sums=jax.tree.map(lambda total, x: total + ready * x, learner.sums, (losses, q)),
    )
    return learner, target - q


def follow(problem: Problem, learner: Learner, updates: jax.Array, hyper: Hyper) -> Learner:
    """Move the target network as is due after `updates` scheduled updates."""
    new, old = learner.params, learner.target_params
    if problem.settings.polyak:
        return learner._replace(target_params=old + hyper.polyak * (new - old))
    due = updates % problem.settings.target_period == 0
    return learner._replace(target_params=jnp.where(due, new, old))
