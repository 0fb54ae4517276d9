"""One run of DQN: `step.py` repeated and evaluated, in one compiled loop.

A *round* is some steps of all environments and then some updates. A *block* is some rounds whose
random numbers are drawn together. It ends at every evaluation, and usually at a target sync.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent import actor, episodes, experience, exploration, learner, record, sums
from jaxdqn.agent.network import greedy
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.record import Record, Saved, Tally
from jaxdqn.agent.replay import gated
from jaxdqn.agent.replay.prioritized import prioritized
from jaxdqn.agent.replay.rows import RowFormat
from jaxdqn.agent.replay.uniform import Arrival, Replay, uniform
from jaxdqn.agent.scales import Seen
from jaxdqn.agent.step import Agent, Clock, Step
from jaxdqn.agent.target import Target
from jaxdqn.agent.task import action_of, flatten_obs, settled, start_words
from jaxdqn.agent.types import Episode
from jaxdqn.fast import noise
from jaxdqn.fast.batching import at, in_any_run, lockstep, repeat, when
from jaxdqn.fast.layout import Layout
from jaxdqn.fast.targets import FrozenTarget
from jaxdqn.settings.config import Hyper
from jaxdqn.settings.measures import CAUSES, CURVE_COLUMNS, FAULTS, MAX_VALIDATION_STEPS
from jaxdqn.settings.schedule import Schedule

# Independent streams of a run's key.
WEIGHTS, STARTS, ACTING, SAMPLING, VALIDATION, TEST, LOTTERY = range(7)


class State(NamedTuple):
    """All of a run. Continuing from a copy of it gives the same result as never stopping."""

    keys: jax.Array  # [7, 2]
    round: jax.Array  # rounds completed
    evaluations: jax.Array  # evaluations completed
    agent: Agent
    record: Record


class Outcome(NamedTuple):
    """What is stored of a finished run."""

    curve: jax.Array  # [evals, CURVE_COLUMNS]
    networks: jax.Array  # [2 + snapshots, size]: kept, final, then the snapshots
    test_returns: jax.Array  # [2]: kept, final
    scales: jax.Array  # [2 + snapshots, all the numbers of Scales]: those of each network
    updates: jax.Array
    diverged: jax.Array
    diverged_at: jax.Array  # an evaluation's index, or their number for the final test; or -1
    diverged_why: jax.Array  # an index into CAUSES, or -1


class Trainer:
    """Pure functions for one run, to `jit` and `vmap` at will.

    `hyper` holds the run's traced settings, and `chunks` calls of `train` complete it. Runs that
    share a `vmap` must have made equally many calls.
    """

    def __init__(self, problem: Problem, hyper: Hyper, layout: Layout | None = None) -> None:
        s, task, network = problem.static, problem.task, problem.network
        self.problem, self.hyper, self.static, self.schedule = problem, hyper, s, Schedule.of(s)
        self.chunks: int = s.evals
        # Often all that is read of the target network is the value of its own best action.
        best_only = not (s.double or problem.needs.next_target_values)
        outputs = math.prod(network.shape[best_only:])
        self.layout = layout or Layout.of(s, network.size, outputs, start_words(task))
        masked = task.num_actions if task.legal else 0
        self.format = RowFormat(problem.features, task.obs_are_bytes, masked, self.layout.cached)
        adapts = s.pop_art or network.encoding.adaptive
        self._adapt_rounds = self.schedule.adapt_rounds(s.target_period) if adapts else 0
        if problem.admission:
            self.scheme = gated.gated(s, self.format, task.max_steps, problem.admission)
        else:
            make = prioritized if s.replay == "prioritized" else uniform
            self.scheme = make(s.buffer_size, self.format)

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        """A new run. The command's run with seed n has the key `jax.random.key(n)`."""
        s, problem = self.static, self.problem
        keys = jax.random.bits(key, (7, 2), jnp.uint32)
        acting = actor.init(problem, noise.as_key(keys[STARTS]), hyper)
        learning = learner.init(problem, noise.as_key(keys[WEIGHTS]), hyper)
        agent = Agent(
            actor=acting,
            memory=problem.shaping.init(problem.params(hyper), hyper),
            window=experience.empty_window(s.n_step, acting.now, bool(problem.admission)),
            replay=self.scheme.init(hyper),
            learner=learning,
            seen=Seen.first(problem.network.encoding, acting.now.obs, s.batch_size),
            tally=Tally.zeros(s, problem.task.faults(acting.now)),
        )
        state = State(keys, jnp.int32(0), jnp.int32(0), agent, record.init(s, learning))
        return settled(state)

    def train(self, state: State, hyper: Hyper) -> tuple[State, dict[str, jax.Array]]:
        """Train up to the next evaluation, and report its `step`, `return` and diagnostics."""
        index = jnp.minimum(lockstep(state.evaluations), self.chunks - 1)
        state = self.advance(state, hyper, self._eval_round(index))
        metrics = dict(zip(CURVE_COLUMNS, state.record.curve[index], strict=True))
        return state, {"step": self._steps_before(state.round) * self.static.num_envs, **metrics}

    def act(self, state: State, obs: Any, *, kept: bool = False, legal: Any = None) -> jax.Array:
        """Greedy actions of the current or the kept network, for one raw observation or a batch."""
        shape, network = self.problem.task.obs_shape, self.problem.network
        obs = flatten_obs(obs) if isinstance(obs, dict) else jnp.asarray(obs, jnp.float32)
        lead = obs.shape[: obs.ndim - len(shape)]
        weights = network.weights(*(state.record.kept if kept else _saved(state)))
        outputs = network.outputs(weights, obs.reshape(-1, self.problem.features))
        if legal is not None:
            legal = jnp.asarray(legal, bool).reshape(-1, self.problem.task.num_actions)
        elif self.problem.task.legal:
            raise ValueError("This task has a mask; pass it as legal=.")
        return action_of(self.problem.task.actions, greedy(outputs, legal).reshape(lead))

    def advance(self, state: State, hyper: Hyper, until: jax.Array) -> State:
        """Train whole blocks until `until` rounds are complete, evaluating where it is due."""

        def block(state: State) -> State:
            state = self._block(state, hyper)
            due = state.round == self._eval_round(state.evaluations)
            return jax.lax.cond(due, lambda s: self._evaluate(s, hyper), lambda s: s, state)

        state = state._replace(round=lockstep(state.round), evaluations=lockstep(state.evaluations))
        until = jnp.minimum(lockstep(until), self.schedule.rounds)
        return jax.lax.while_loop(lambda state: state.round < until, block, state)

    def finish(self, state: State, hyper: Hyper) -> Outcome:
        """Score the kept and the final network on fresh test episodes."""
        key, count = noise.as_key(state.keys[TEST]), self.static.test_episodes

        def score(saved: Saved) -> tuple[jax.Array, jax.Array | None]:
            weights = self.problem.network.weights(*saved)
            end = episodes.play(
                self.problem, weights, key, count, hyper, self.problem.task.max_steps
            )
            return sums.mean(end.earned.total), end.faults

        both = jax.tree.map(lambda *x: jnp.stack(x), state.record.kept, _saved(state))
        scores, faults = jax.lax.map(score, both)
        causes = [False] * (len(CAUSES) - len(FAULTS) - 1) + [~jnp.isfinite(scores).all()]
        noted = record.watch(
            record.watch_task(state.record, self.chunks, faults), self.chunks, causes
        )
        saved = jax.tree.map(lambda *x: jnp.concatenate(x), both, noted.snapshots)
        return Outcome(
            curve=noted.curve,
            networks=saved.params,
            test_returns=scores,
            scales=jnp.column_stack(saved.scales),
            updates=state.agent.learner.updates,
            diverged=noted.diverged_at >= 0,
            diverged_at=noted.diverged_at,
            diverged_why=noted.diverged_why,
        )

    def _block(self, state: State, hyper: Hyper) -> State:
        problem, schedule, layout, first = self.problem, self.schedule, self.layout, state.round
        n, target = schedule.round_steps, Target(problem.network, self.static.target_period, hyper)
        frozen = (
            FrozenTarget(target, state.agent.learner, self.format) if layout.sync_rounds else None
        )
        step = Step(problem, self.format, self.scheme, frozen or target, hyper)

        steps = first * n + jnp.arange(layout.block * n, dtype=jnp.int32)
        acting, sampling = (noise.as_key(state.keys[stream]) for stream in (ACTING, SAMPLING))
        draws = actor.draw(problem, acting, steps, steps // n / schedule.rounds, hyper)
        words = noise.words(sampling, steps[::n] // n, schedule.round_updates)

        def collect(i: jax.Array, weights: Any, k: jax.Array, agent: Agent) -> Agent:
            t = (first + i) * n + k
            clock = self._clock(t, self._updates_before(first + i), t, schedule.vector_steps)
            return step.collect(agent, weights, at(draws, i * n + k), clock)

        def learn(i: jax.Array, warm: jax.Array, j: jax.Array, agent: Agent) -> Agent:
            made = self._updates_before(first + i) + j
            clock = self._clock(self._steps_before(first + i + 1), made, made, schedule.updates)
            bits = noise.spread(at(at(words, i), j), self.static.batch_size)
            return step.learn(agent, bits, clock, warm)

        def one_round(i: jax.Array, agent: Agent) -> Agent:
            count = n if n == 1 else jnp.minimum(n, schedule.vector_steps - (first + i) * n)
            weights = problem.network.weights(agent.learner.params, agent.learner.scales)
            agent = repeat(count, partial(collect, i, weights), agent)
            return when(
                first + i >= schedule.warm_rounds,
                lambda warm, agent: repeat(schedule.round_updates, partial(learn, i, warm), agent),
                agent,
            )

        def next_multiple(period: int) -> jax.Array:
            return first + period - (first - schedule.warm_rounds) % period

        end = jnp.minimum(first + layout.block, self._eval_round(state.evaluations))
        sync, adapt = (
            next_multiple(x) if x else end for x in (layout.sync_rounds, self._adapt_rounds)
        )
        end = jnp.minimum(end, jnp.minimum(sync, adapt))
        agent = repeat(end - first, one_round, state.agent)
        agent = self._between_blocks(step, agent, end, end == sync, end == adapt)
        return state._replace(round=end, agent=agent)

    def _between_blocks(
        self, step: Step, agent: Agent, round: jax.Array, synced: jax.Array, adapts: jax.Array
    ) -> Agent:
        """The target is synced first, and so keeps the scales that it learnt under."""
        learning, seen = (
            step.target.after_block(agent.learner, self._updates_before(round)),
            agent.seen,
        )
        if self._adapt_rounds:
            adapt = partial(learner.adapt, self.problem)
            before = learning.target_scales.largest_reward
            learning, seen = jax.lax.cond(adapts, adapt, lambda *same: same, learning, seen)
            synced |= in_any_run(adapts & (before == 0))  # its values may just have got their unit
        rows = step.target.renewed(learning, agent.replay.rows, synced)
        return agent._replace(learner=learning, seen=seen, replay=agent.replay._replace(rows=rows))

    def _evaluate(self, state: State, hyper: Hyper) -> State:
        s, agent, index = self.static, state.agent, state.evaluations
        weights = self.problem.network.weights(*_saved(state))
        key = noise.as_key(state.keys[VALIDATION])  # the same starts every time
        if s.replay_evals:
            played, replay = self._play_and_offer(state, weights, key, hyper)
            agent = agent._replace(replay=replay)
        else:
            played = episodes.play(
                self.problem, weights, key, s.eval_episodes, hyper, MAX_VALIDATION_STEPS
            )
        eps = exploration.epsilon(s, state.round / self.schedule.rounds, hyper).mean()
        seen = (
            played,
            eps,
            agent.learner,
            agent.tally,
            partial(self.format.unpack, agent.replay.rows),
        )
        return state._replace(
            evaluations=index + 1,
            agent=agent._replace(tally=jax.tree.map(jnp.zeros_like, agent.tally)),
            record=record.note(s, state.record, index, *seen),
        )

    def _play_and_offer(
        self, state: State, weights: Any, key: jax.Array, hyper: Hyper
    ) -> tuple[episodes.Playing, Replay]:
        """The evaluation's episodes, and replay once they have been offered to it."""
        problem, count = self.problem, self.static.eval_episodes
        progress = state.round.astype(jnp.float32) / self.schedule.rounds
        end, played, steps = episodes.record(
            problem, weights, key, count, hyper, state.agent.memory, progress
        )
        lottery = jax.random.fold_in(noise.as_key(state.keys[LOTTERY]), state.evaluations)
        episode = Episode(
            true_return=end.earned.total,
            shaped_return=jnp.where(played.running, steps.reward, 0).sum(axis=0),
            steps=played.running.sum(axis=0, dtype=jnp.int32),
            terminated=(steps.last & (steps.discount == 0)).any(axis=0),
            progress=jnp.full(count, progress),
            chance=jax.random.uniform(lottery, (count,), jnp.float32),
        )
        rows = self.format.pack(experience.n_step_episodes(steps, self.static.n_step))
        whole = Arrival(jax.tree.map(lambda x: x.swapaxes(0, 1), rows), played.running[0], episode)
        assert problem.admission
        return end, gated.offer(problem.admission, state.agent.replay, whole, hyper)

    def _clock(self, steps: jax.Array, updates: jax.Array, done: jax.Array, whole: int) -> Clock:
        offered = (steps - (self.static.n_step - 1)) * self.static.num_envs
        return Clock(jnp.maximum(done, 0).astype(jnp.float32) / whole, offered, updates)

    def _eval_round(self, index: jax.Array) -> jax.Array:
        return jnp.array(self.schedule.eval_rounds, jnp.int32)[index]

    def _steps_before(self, round: jax.Array) -> jax.Array:
        return jnp.minimum(round * self.schedule.round_steps, self.schedule.vector_steps)

    def _updates_before(self, round: jax.Array) -> jax.Array:
        """Negative during the warm-up."""
        return (round - self.schedule.warm_rounds) * self.schedule.round_updates


def _saved(state: State) -> Saved:
    return Saved(state.agent.learner.params, state.agent.learner.scales)
