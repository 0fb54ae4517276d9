"""Choices that change a run's speed and memory, and not what it learns."""

from typing import NamedTuple

from jaxdqn.settings.config import Static
from jaxdqn.settings.schedule import Schedule, ceil_div

MAX_BLOCK = 250  # rounds
BLOCK_WORDS = 2**15  # drawn ahead for a block, which bounds scratch memory
BLOCK_WORK = 10**9  # weights × samples in a block, so that the host is heard within a second
MIN_SYNC_ROUNDS = 8  # with syncs closer than this, ending a block costs more than it saves
MAX_CACHED = 32  # outputs of the target network
LIGHT_START = 64  # words in a start that is drawn for every step; a larger one waits until needed
WIDE = 128  # features, above which a sample is not laid out along the batch
KERNEL_FEATURES, KERNEL_WIDTH = 4096, 96  # the largest first layer that suits one CPU kernel
SKIP_ABOVE = 10_000  # weights from which a branch is cheaper than a needless forward pass


class Layout(NamedTuple):
    block: int = 1  # the most rounds in a block
    sync_rounds: int = 0  # rounds between target syncs; 0 if the target can move within a block
    cached: int = 0  # target outputs stored with each transition; 0 if computed at each update

    @classmethod
    def of(cls, s: Static, weights: int, outputs: int, start_words: int) -> "Layout":
        """For a network of so many weights and outputs, and an episode's start of so many words."""
        schedule, period = Schedule.of(s), s.target_period or 0
        sync_rounds, uneven = divmod(period, schedule.round_updates)
        if uneven or sync_rounds < MIN_SYNC_ROUNDS:
            sync_rounds = 0

        round_steps = schedule.round_steps * s.num_envs
        words = round_steps * (7 + (start_words if start_words <= LIGHT_START else 0))
        work = weights * (schedule.round_updates * s.batch_size + round_steps)
        block = max(1, min(MAX_BLOCK, BLOCK_WORDS // words, BLOCK_WORK // work))
        span = min(sync_rounds or schedule.rounds, ceil_div(schedule.rounds, s.evals))
        block = ceil_div(span, ceil_div(span, block))  # equal blocks waste the fewest draws

        # Caching pays if it runs the target network on fewer transitions than sampling would.
        # An admission rule holds episodes back, and their values would go stale.
        renewed = s.buffer_size + sync_rounds * round_steps
        pays = sync_rounds and renewed < 0.75 * period * s.batch_size and outputs <= MAX_CACHED
        return cls(block, sync_rounds, outputs if pays and not s.gated else 0)
