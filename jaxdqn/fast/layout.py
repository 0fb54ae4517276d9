"""Choices that change a run's speed and memory, and not what it learns."""

from typing import NamedTuple

import jax

from jaxdqn.agent.experience import row_width
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.replay.best import best, rank_places
from jaxdqn.agent.replay.prioritized import prioritized
from jaxdqn.agent.replay.uniform import Scheme, uniform
from jaxdqn.agent.task import Task
from jaxdqn.settings.schedule import Schedule, ceil_div

MAX_BLOCK = 250  # rounds
BLOCK_WORDS = 2**15  # drawn ahead for a block, which bounds scratch memory
BLOCK_WORK = 10**9  # weights × samples in a block, so that the host is heard within a second
MIN_SYNC_ROUNDS = 8  # with syncs closer than this, ending a block costs more than it saves


def start_words(task: Task) -> int:
    """The numbers in one environment's state and observation."""
    start = jax.eval_shape(lambda: task.reset(jax.random.key(0), task.params))
    return sum(leaf.size for leaf in jax.tree.leaves(start))


class Layout(NamedTuple):
    block: int  # the most rounds in a block
    sync_rounds: int  # rounds between target syncs; 0 if the target can move within a block
    cached: int  # target values stored with each transition; 0 if computed at each update
    scheme: Scheme

    @classmethod
    def of(cls, problem: Problem, schedule: Schedule) -> "Layout":
        s, task = problem.settings, problem.task
        sync_rounds, uneven = divmod(s.target_period or 0, schedule.round_updates)
        if uneven or sync_rounds < MIN_SYNC_ROUNDS:
            sync_rounds = 0

        round_steps = schedule.round_steps * s.num_envs
        words = round_steps * (5 + start_words(task))
        work = problem.network.size * (schedule.round_updates * s.batch_size + round_steps)
        block = max(1, min(MAX_BLOCK, BLOCK_WORDS // words, BLOCK_WORK // work))
        span = min(sync_rounds or schedule.rounds, ceil_div(schedule.rounds, s.evals))
        block = ceil_div(span, ceil_div(span, block))  # equal blocks waste the fewest draws

        # Caching pays if it runs the target network on fewer transitions than sampling would.
        # Best replay holds episodes back, and their values would go stale.
        renewed = s.buffer_size + sync_rounds * round_steps
        pays = sync_rounds and renewed < 0.75 * s.target_period * s.batch_size
        cached = (task.num_actions if s.double else 1) if pays and s.replay != "best" else 0

        width = row_width(problem.features, cached)
        if s.replay == "best":
            scheme = best(
                s.buffer_size,
                width,
                num_envs=s.num_envs,
                max_steps=task.max_steps,
                places=rank_places(s.ranking),
                batch_size=s.batch_size,
            )
        else:
            scheme = (prioritized if s.replay == "prioritized" else uniform)(s.buffer_size, width)
        return cls(block, sync_rounds, cached, scheme)
