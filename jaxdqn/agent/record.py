"""What a run records at its evaluations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent import sums
from jaxdqn.agent.actor import select
from jaxdqn.agent.episodes import Playing
from jaxdqn.agent.inputs import Scales
from jaxdqn.agent.learner import Info, Learner
from jaxdqn.agent.replay.rows import Batch
from jaxdqn.agent.types import Episode
from jaxdqn.fast.batching import in_any_run
from jaxdqn.settings.config import Static
from jaxdqn.settings.measures import CAUSES, CURVE_COLUMNS, FAULTS
from jaxdqn.settings.schedule import snapshot_evals


class Tally(NamedTuple):
    """Sums since the last evaluation."""

    episodes: tuple[jax.Array, ...]  # [envs]: their number, true and shaped returns, terminations
    updates: tuple[jax.Array, ...]  # [batch]: the loss and Q
    faults: jax.Array | None  # [envs, FAULTS]: whether each was met

    @classmethod
    def zeros(cls, s: Static, faults: jax.Array | None) -> "Tally":
        envs, batch = jnp.zeros(s.num_envs, jnp.float32), jnp.zeros(s.batch_size, jnp.float32)
        return cls((envs,) * 4, (batch,) * 2, jax.tree.map(jnp.zeros_like, faults))

    def with_step(self, last: jax.Array, episode: Episode, faults: jax.Array | None) -> "Tally":
        new = last, episode.true_return, episode.shaped_return, episode.terminated
        sums = jax.tree.map(lambda total, x: jnp.where(last, total + x, total), self.episodes, new)
        return self._replace(
            episodes=sums, faults=jax.tree.map(jnp.logical_or, self.faults, faults)
        )

    def with_update(self, info: Info, scales: Scales) -> "Tally":
        new = info.loss, info.q * scales.value_spread
        return self._replace(updates=jax.tree.map(jnp.add, self.updates, new))


class Saved(NamedTuple):
    """A network, with the scales that it goes with."""

    params: jax.Array
    scales: Scales


class Record(NamedTuple):
    curve: jax.Array  # [evals, CURVE_COLUMNS]
    kept: Saved  # the network with the best validation return so far
    kept_return: jax.Array
    snapshots: Saved  # [snapshots]
    updates: jax.Array  # made by the last evaluation
    diverged_at: jax.Array  # the evaluation that found it; -1 while all is well
    diverged_why: jax.Array  # an index into CAUSES, or -1


def init(s: Static, learner: Learner) -> Record:
    first = Saved(learner.params, learner.scales)
    return Record(
        curve=jnp.full((s.evals, len(CURVE_COLUMNS)), jnp.nan, jnp.float32),
        kept=first,
        kept_return=jnp.float32(-jnp.inf),
        snapshots=jax.tree.map(
            lambda x: jnp.zeros((s.snapshots, *jnp.shape(x)), jnp.float32), first
        ),
        updates=jnp.int32(0),
        diverged_at=jnp.int32(-1),
        diverged_why=jnp.int32(-1),
    )


def note(
    s: Static,
    record: Record,
    index: jax.Array,
    played: Playing,
    eps: jax.Array,
    learner: Learner,
    tally: Tally,
    stored: Callable[[], Batch],
) -> Record:
    """Enter evaluation `index`. A mean over no updates or no episodes is NaN."""
    score = sums.mean(played.earned.total)
    record = watch_task(watch_task(record, index, tally.faults), index, played.faults)
    loss, q = (x.mean() / (learner.updates - record.updates) for x in tally.updates)
    episodes, *totals = (x.sum() for x in tally.episodes)
    row = jnp.stack([score, loss, q, eps, *(x / episodes for x in totals)])

    # An optimiser's single numbers, such as a best loss so far, may rightly be infinite.
    moments = [x for x in jax.tree.leaves(learner.optimizer) if x.size > 1]
    broken = [~_finite(x) for x in (tally.updates, moments, learner.params, score)]
    record = jax.lax.cond(  # replay is searched only once something is wrong
        in_any_run(jnp.stack(broken).any()),
        lambda: watch(
            record, index, [~_finite(stored().reward), ~_finite(stored().next_obs), *broken]
        ),
        lambda: record,
    )

    now = Saved(learner.params, learner.scales)
    keep = (score >= record.kept_return) & (record.diverged_at < 0)  # a tie keeps the later network
    due = jnp.array(snapshot_evals(s), jnp.int32) == index
    return record._replace(
        curve=record.curve.at[index].set(row.astype(jnp.float32)),
        kept=select(keep, now, record.kept),
        kept_return=jnp.where(keep, score, record.kept_return),
        snapshots=select(due, jax.tree.map(lambda x: x[None], now), record.snapshots),
        updates=learner.updates,
    )


def watch(record: Record, index: jax.Array | int, found: list[Any]) -> Record:
    """Note a run's first divergence. `found` says which of CAUSES hold."""
    causes = jnp.array(found)
    new = causes.any() & (record.diverged_at < 0)
    return record._replace(
        diverged_at=jnp.where(new, index, record.diverged_at),
        diverged_why=jnp.where(new, jnp.argmax(causes).astype(jnp.int32), record.diverged_why),
    )


def watch_task(record: Record, index: jax.Array | int, faults: jax.Array | None) -> Record:
    if faults is None:
        return record
    met = faults.reshape(-1, len(FAULTS)).any(axis=0)
    return watch(record, index, [False] * (len(CAUSES) - len(FAULTS)) + list(met))


def _finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)], bool).all()
