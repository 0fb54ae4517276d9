"""One update: a rule's loss on a batch, and a step of the optimiser."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxdqn.agent import scales
from jaxdqn.agent.actor import select
from jaxdqn.agent.inputs import Scales
from jaxdqn.agent.network import Weights, greedy
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.replay.rows import Batch
from jaxdqn.agent.types import Sample
from jaxdqn.fast import flat, noise, picks, slices
from jaxdqn.settings.config import Hyper

LOSSES = {"squared": optax.l2_loss, "huber": optax.huber_loss}
RELATIVE_FLOOR = 0.2


class Learner(NamedTuple):
    params: jax.Array  # [size]
    target_params: jax.Array  # [size]
    optimizer: Any  # its state
    scales: Scales
    target_scales: Scales  # those of its sync
    updates: jax.Array  # made so far


class Info(NamedTuple):
    """[batch], in the rule's unit."""

    loss: jax.Array
    q: jax.Array
    error: jax.Array
    share: jax.Array  # how much it counted; 1 on average


def init(problem: Problem, key: jax.Array, hyper: Hyper) -> Learner:
    params = problem.network.init(key)
    seen = params if problem.optimizer.elementwise else problem.network.unflatten(params)
    state = problem.optimizer.make(hyper.lr, hyper).init(seen)
    first = scales.first(
        problem.network.encoding, None if problem.static.pop_art else hyper.reward_scale
    )
    return Learner(params, params, state, first, first, jnp.int32(0))


def adapt(problem: Problem, learner: Learner, seen: scales.Seen) -> tuple[Learner, scales.Seen]:
    """Bring the scales up to date, keeping the values as they are."""
    s, network, old = problem.static, problem.network, learner.scales
    new, seen = scales.adapt(network.encoding, old, seen, s.pop_art)
    # Values had no unit before the first reward, so there is then nothing to keep.
    fresh = (old.largest_reward == 0) | (seen.adaptations == 1)
    old = select(fresh, new, old)
    learner = learner._replace(params=network.rescaled(learner.params, old, new), scales=new)
    if s.target_period is None:  # an average of networks must share their scales
        averaged = network.rescaled(learner.target_params, old, new)
        return learner._replace(target_params=averaged, target_scales=new), seen
    return learner._replace(target_scales=select(fresh, new, learner.target_scales)), seen


def update(
    problem: Problem,
    learner: Learner,
    batch: Batch,
    target: Weights,
    next_target: jax.Array,
    importance: jax.Array | float,
    bits: jax.Array,
    progress: jax.Array,
    hyper: Hyper,
) -> tuple[Learner, Info]:
    """`next_target` are the outputs of `target` at the batch's next observations.

    `bits` are a random word for each sample, for a network with dropout.
    """
    network = problem.network
    online = network.weights(learner.params, learner.scales)
    given = _sample(problem, online, batch, target, next_target)

    def loss(layers: Any, rows: tuple) -> tuple[jax.Array, Info]:
        obs, sample, weight, words = rows
        outputs = network.outputs(
            online._replace(layers=layers), obs, noise.as_key(noise.spread(words[0], 2))
        )
        outputs *= 1 / online.scales.value_spread
        q = _batch_first(picks.pick(outputs, sample.action))
        losses, errors = _apply_rule(
            problem, sample._replace(q=q, q_values=_batch_first(outputs)), hyper
        )
        q = q.reshape(len(q), -1).mean(axis=1)
        share = _relative(jax.lax.stop_gradient(q)) if problem.static.relative_errors else 1.0
        info = Info(losses, q, errors, jnp.broadcast_to(share, q.shape))
        return jnp.sum(weight * share * losses) / len(batch.obs), info

    rows = batch.obs, given, jnp.broadcast_to(importance, batch.reward.shape), bits
    gradient, info = slices.gradient(loss, online.layers, rows, not problem.static.relative_errors)
    return _descend(problem, learner, flat.flatten(gradient), progress, hyper), info


def blank_sample(shape: tuple[int, ...], *batch: int) -> Sample:
    """For a network whose outputs have this shape."""
    one, each = (
        jnp.zeros((*batch, *shape[1:]), jnp.float32),
        jnp.zeros((*batch, *shape), jnp.float32),
    )
    number, legal = jnp.zeros(batch, jnp.float32), jnp.ones((*batch, shape[0]), bool)
    action = number.astype(jnp.int32)
    return Sample(one, each, one, each, each, each, action, number, number, legal, legal)


def _sample(
    problem: Problem,
    online: Weights,
    batch: Batch,
    target: Weights,
    next_target: jax.Array,
) -> Sample:
    """All that the rule is given but the values that it learns, [batch, ...].

    Its unit is the values' spread. A reward far beyond those known is cut until the scales adapt.
    """
    network, needs, unit = problem.network, problem.needs, 1 / online.scales.value_spread
    next_target *= unit
    reward = picks.clip(batch.reward, 2 * problem.static.n_step * online.scales.largest_reward)
    if len(next_target) == 1:  # the best action's alone
        next_action = jnp.int32(0)
    elif problem.static.double:
        next_action = network.greedy(online, batch.next_obs, batch.next_legal)
    else:
        next_action = greedy(next_target, batch.next_legal)
    fields = {
        "next_value": _batch_first(picks.pick(next_target, next_action)),
        "next_target_values": _batch_first(next_target),
        "action": batch.action,
        "reward": reward * unit,
        "discount": batch.discount,
    }
    if needs.target_values:
        fields["target_values"] = _batch_first(network.outputs(target, batch.obs) * unit)
    if needs.next_values:
        fields["next_values"] = _batch_first(network.outputs(online, batch.next_obs) * unit)
    if batch.legal is not None and batch.next_legal is not None:
        fields |= {"legal": batch.legal, "next_legal": batch.next_legal}
    return blank_sample(network.shape, len(batch.obs))._replace(**fields)


def _apply_rule(problem: Problem, samples: Sample, hyper: Hyper) -> tuple[jax.Array, jax.Array]:
    """Each sample's loss and TD error."""
    found = jax.vmap(lambda sample: problem.rule(sample, hyper))(samples)
    loss, error = found if isinstance(found, tuple) else (LOSSES[problem.static.loss](found), found)
    return jnp.ravel(loss).astype(jnp.float32), jnp.ravel(error).astype(jnp.float32)


def _relative(q: jax.Array) -> jax.Array:
    """Weights that make errors count relative to their values, down to a share of the batch's mean.

    They depend on the state and the action alone, and so bias nothing.
    """
    weights = (jnp.abs(q) / (jnp.abs(q).mean() + 1e-30) + RELATIVE_FLOOR) ** -2
    return weights / weights.mean()


def _descend(
    problem: Problem, learner: Learner, gradient: jax.Array, progress: jax.Array, hyper: Hyper
) -> Learner:
    """Clip the gradient, and take the optimiser's step at the decayed learning rate."""
    gradient = picks.clip(gradient, jnp.where(hyper.grad_clip > 0, hyper.grad_clip, jnp.inf))
    optimizer = problem.optimizer.make(hyper.lr * (1 - progress * (1 - hyper.lr_end)), hyper)
    if problem.optimizer.elementwise:
        change, state = optimizer.update(gradient, learner.optimizer, learner.params)
    else:
        gradient, layers = map(problem.network.unflatten, (gradient, learner.params))
        change, state = optimizer.update(gradient, learner.optimizer, layers)
        change = flat.flatten(change)
    params = learner.params + jnp.asarray(change, jnp.float32)
    return learner._replace(params=params, optimizer=state, updates=learner.updates + 1)


def _batch_first(values: jax.Array) -> jax.Array:
    return jnp.moveaxis(values, -1, 0)
