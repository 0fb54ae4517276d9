"""What a run records at its evaluations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.device.actor import Actor
from jaxdqn.device.hyper import Hyper
from jaxdqn.device.learner import Learner
from jaxdqn.settings.config import Settings
from jaxdqn.settings.measures import CURVE_COLUMNS
from jaxdqn.settings.schedule import snapshot_evals


class Record(NamedTuple):
    curve: jax.Array  # [evals, CURVE_COLUMNS]
    kept_params: jax.Array  # the network with the best validation return so far
    kept_return: jax.Array
    snapshots: jax.Array  # [snapshots, size]
    updates: jax.Array  # made by the last evaluation
    diverged: jax.Array


def init(settings: Settings, params: jax.Array) -> Record:
    return Record(
        curve=jnp.full((settings.evals, len(CURVE_COLUMNS)), jnp.nan, jnp.float32),
        kept_params=params,
        kept_return=jnp.float32(-jnp.inf),
        snapshots=jnp.zeros((settings.snapshots, len(params)), jnp.float32),
        updates=jnp.int32(0),
        diverged=jnp.bool_(False),
    )


def note(
    settings: Settings,
    record: Record,
    index: jax.Array,
    score: jax.Array,
    eps: jax.Array,
    learner: Learner,
    actor: Actor,
    hyper: Hyper,
) -> Record:
    """Enter evaluation `index`. A mean over no updates or no episodes is NaN."""
    loss, q = (x.mean() / (learner.adam.count - record.updates) for x in learner.sums)
    episodes, *sums = (x.sum() for x in actor.finished)
    row = jnp.stack([score, loss, q / hyper.reward_scale, eps, *(x / episodes for x in sums)])
    finite = [
        jnp.isfinite(x).all() for x in (score, learner.params, *learner.sums, learner.adam.nu)
    ]
    diverged = record.diverged | ~jnp.stack(finite).all()
    keep = (score >= record.kept_return) & ~diverged  # a tie keeps the later network
    due = jnp.array(snapshot_evals(settings), jnp.int32) == index
    return Record(
        curve=record.curve.at[index].set(row.astype(jnp.float32)),
        kept_params=jnp.where(keep, learner.params, record.kept_params),
        kept_return=jnp.where(keep, score, record.kept_return),
        snapshots=jnp.where(due[:, None], learner.params, record.snapshots),
        updates=learner.adam.count,
        diverged=diverged,
    )
