"""What a run records at its evaluations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent.actor import Actor
from jaxdqn.agent.experience import Batch
from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.learner import Learner
from jaxdqn.fast.batching import in_any_run
from jaxdqn.settings.config import Settings
from jaxdqn.settings.measures import CURVE_COLUMNS
from jaxdqn.settings.schedule import snapshot_evals


class Record(NamedTuple):
    curve: jax.Array  # [evals, CURVE_COLUMNS]
    kept_params: jax.Array  # the network with the best validation return so far
    kept_return: jax.Array
    snapshots: jax.Array  # [snapshots, size]
    updates: jax.Array  # made by the last evaluation
    diverged_at: jax.Array  # the evaluation that found it; -1 while all is well
    diverged_why: jax.Array  # an index into CAUSES, or -1


def init(settings: Settings, params: jax.Array) -> Record:
    return Record(
        curve=jnp.full((settings.evals, len(CURVE_COLUMNS)), jnp.nan, jnp.float32),
        kept_params=params,
        kept_return=jnp.float32(-jnp.inf),
        snapshots=jnp.zeros((settings.snapshots, len(params)), jnp.float32),
        updates=jnp.int32(0),
        diverged_at=jnp.int32(-1),
        diverged_why=jnp.int32(-1),
    )


def note(
    settings: Settings,
    record: Record,
    index: jax.Array,
    score: jax.Array,
    eps: jax.Array,
    learner: Learner,
    actor: Actor,
    stored: Batch,
    hyper: Hyper,
) -> Record:
    """Enter evaluation `index`. A mean over no updates or no episodes is NaN."""
    loss, q = (x.mean() / (learner.adam.count - record.updates) for x in learner.sums)
    episodes, *sums = (x.sum() for x in actor.finished)
    row = jnp.stack([score, loss, q / hyper.reward_scale, eps, *(x / episodes for x in sums)])
    watched = [learner.sums, learner.adam.nu, learner.params, score]
    record = jax.lax.cond(  # replay is searched only once something is wrong
        in_any_run(~_finite(watched)),
        lambda: watch(record, index, [stored.reward, stored.next_obs, *watched]),
        lambda: record,
    )
    keep = (score >= record.kept_return) & (record.diverged_at < 0)  # a tie keeps the later network
    due = jnp.array(snapshot_evals(settings), jnp.int32) == index
    return record._replace(
        curve=record.curve.at[index].set(row.astype(jnp.float32)),
        kept_params=jnp.where(keep, learner.params, record.kept_params),
        kept_return=jnp.where(keep, score, record.kept_return),
        snapshots=jnp.where(due[:, None], learner.params, record.snapshots),
        updates=learner.adam.count,
    )


def watch(record: Record, index: jax.Array | int, suspects: list[Any]) -> Record:
    """Note a run's first divergence. `suspects` holds the numbers behind each of CAUSES."""
    broken = ~jnp.stack([_finite(x) for x in suspects])
    new = broken.any() & (record.diverged_at < 0)
    return record._replace(
        diverged_at=jnp.where(new, index, record.diverged_at),
        diverged_why=jnp.where(new, jnp.argmax(broken).astype(jnp.int32), record.diverged_why),
    )


def _finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)], bool).all()
