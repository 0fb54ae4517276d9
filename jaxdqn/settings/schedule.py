"""When a run steps, updates and evaluates."""

from dataclasses import dataclass
from fractions import Fraction

from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Static


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Schedule:
    """A run is a sequence of rounds: some steps of all its environments, then some updates."""

    num_envs: int
    vector_steps: int  # in the whole run; the last round may be short of steps
    round_steps: int
    round_updates: int
    warm_rounds: int  # those before the first update
    evals: int

    @classmethod
    def of(cls, settings: Settings | Static) -> "Schedule":
        s = settings
        ratio = Fraction(s.updates_per_step).limit_denominator(1000) / s.steps_per_update
        # Replay is empty until the first n-step return is complete.
        warm_steps = max(ceil_div(s.warmup, s.num_envs), s.n_step)
        return cls(
            num_envs=s.num_envs,
            vector_steps=ceil_div(s.steps, s.num_envs),
            round_steps=ratio.denominator,
            round_updates=ratio.numerator,
            warm_rounds=ceil_div(warm_steps, ratio.denominator) - 1,
            evals=s.evals,
        )

    @property
    def rounds(self) -> int:
        return ceil_div(self.vector_steps, self.round_steps)

    @property
    def updates(self) -> int:
        return (self.rounds - self.warm_rounds) * self.round_updates

    @property
    def eval_rounds(self) -> list[int]:
        """The rounds completed at each evaluation; the last is the end of the run."""
        return [ceil_div(k * self.rounds, self.evals) for k in range(1, self.evals + 1)]

    @property
    def eval_steps(self) -> list[int]:
        return [self.env_steps(rounds) for rounds in self.eval_rounds]

    def adapt_rounds(self, target_period: int | None) -> int:
        """The rounds between adaptations of the scales: those between syncs, within reason."""
        return min(max((target_period or 0) // self.round_updates, 50), 250)

    def env_steps(self, rounds: int) -> int:
        """Transitions collected in the first `rounds` rounds."""
        return min(rounds * self.round_steps, self.vector_steps) * self.num_envs


def snapshot_evals(settings: Settings | Static) -> list[int]:
    """The evaluations, from 0, at which the network is saved: evenly spread within the run."""
    stages = settings.snapshots + 1
    return [ceil_div(k * settings.evals, stages) - 1 for k in range(1, stages)]
