"""One run of DQN: environments, replay and updates in one compiled loop.

Steps and updates make rounds. Rounds make blocks, whose random numbers are drawn together, and
which end at every target sync and evaluation. The caller asks for some blocks at a time.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdqn.agent import actor, episodes, experience, learner, record, sums
from jaxdqn.agent.hyper import Hyper
from jaxdqn.agent.network import SLICE, best_action
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.replay import best
from jaxdqn.agent.replay.uniform import Arrival, Replay
from jaxdqn.agent.task import flatten_obs
from jaxdqn.fast import noise
from jaxdqn.fast.batching import lockstep, repeat, when, write_rows
from jaxdqn.fast.layout import Layout
from jaxdqn.settings.measures import CAUSES, CURVE_COLUMNS
from jaxdqn.settings.schedule import Schedule, ceil_div

# Independent streams of a run's key.
WEIGHTS, STARTS, ACTING, SAMPLING, VALIDATION, TEST, LOTTERY = range(7)


class State(NamedTuple):
    """All of a run. Continuing from a copy of it gives the same result as never stopping."""

    keys: jax.Array  # [7, 2]
    round: jax.Array  # rounds completed
    evaluations: jax.Array  # evaluations completed
    actor: actor.Actor
    window: experience.Experience
    replay: Replay
    learner: learner.Learner
    record: record.Record
    obs_scaling: jax.Array  # [2, features]: shift and scale, for `act`


class Outcome(NamedTuple):
    """What is stored of a finished run."""

    curve: jax.Array  # [evals, CURVE_COLUMNS]
    networks: jax.Array  # [2 + snapshots, size]: kept, final, then the snapshots
    test_returns: jax.Array  # [2]: kept, final
    obs_scaling: jax.Array
    reward_scale: jax.Array
    updates: jax.Array
    diverged: jax.Array
    diverged_at: jax.Array  # an evaluation's index, or their number for the final test; or -1
    diverged_why: jax.Array  # an index into CAUSES, or -1


class Trainer:
    """Pure functions for one run, to `jit` and `vmap` at will.

    `hyper` holds the run's traced settings, and `chunks` calls of `train` complete it. Runs that
    share a `vmap` must have made equally many calls.
    """

    def __init__(self, problem: Problem, hyper: Hyper) -> None:
        self.problem, self.hyper = problem, hyper
        self.settings = problem.settings
        self.schedule = Schedule.of(self.settings)
        self.layout = Layout.of(problem, self.schedule)
        self.chunks: int = self.settings.evals

    def init(self, key: jax.Array, hyper: Hyper) -> State:
        """A new run. The command's run with seed n has the key `jax.random.key(n)`."""
        s, problem = self.settings, self.problem
        keys = jax.random.bits(key, (7, 2), jnp.uint32)
        learning = learner.init(problem, noise.as_key(keys[WEIGHTS]))
        return State(
            keys=keys,
            round=jnp.int32(0),
            evaluations=jnp.int32(0),
            actor=actor.init(problem, noise.as_key(keys[STARTS]), hyper),
            window=experience.empty_window(s.n_step, s.num_envs, problem.features),
            replay=self.layout.scheme.init(hyper),
            learner=learning,
            record=record.init(s, learning.params),
            obs_scaling=jnp.stack([hyper.obs_shift, hyper.obs_scale]),
        )

    def train(self, state: State, hyper: Hyper) -> tuple[State, dict[str, jax.Array]]:
        """Train up to the next evaluation, and report its `step`, `return` and diagnostics."""
        index = jnp.minimum(lockstep(state.evaluations), self.chunks - 1)
        state = self.advance(state, hyper, self._eval_round(index))
        metrics = dict(zip(CURVE_COLUMNS, state.record.curve[index], strict=True))
        return state, {"step": self._steps_before(state.round) * self.settings.num_envs, **metrics}

    def act(self, state: State, obs: Any, *, kept: bool = False) -> jax.Array:
        """Greedy actions of the current or the kept network, for one raw observation or a batch."""
        shape, network = self.problem.task.obs_shape, self.problem.network
        obs = flatten_obs(obs) if isinstance(obs, dict) else jnp.asarray(obs, jnp.float32)
        lead = obs.shape[: obs.ndim - len(shape)]
        shift, scale = state.obs_scaling
        weights = network.unflatten(state.record.kept_params if kept else state.learner.params)
        inputs = (obs.reshape(-1, self.problem.features) - shift) * scale
        return best_action(network.q_values(weights, inputs)).reshape(lead)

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
        key, count = noise.as_key(state.keys[TEST]), self.settings.test_episodes
        networks = jnp.stack([state.record.kept_params, state.learner.params])
        scores = jax.lax.map(
            lambda params: sums.mean(episodes.returns(self.problem, params, key, count, hyper)),
            networks,
        )
        noted = record.watch(state.record, self.chunks, [()] * (len(CAUSES) - 1) + [scores])
        return Outcome(
            curve=state.record.curve,
            networks=jnp.concatenate([networks, state.record.snapshots]),
            test_returns=scores,
            obs_scaling=state.obs_scaling,
            reward_scale=hyper.reward_scale,
            updates=state.learner.adam.count,
            diverged=noted.diverged_at >= 0,
            diverged_at=noted.diverged_at,
            diverged_why=noted.diverged_why,
        )

    def _block(self, state: State, hyper: Hyper) -> State:
        s, problem, schedule, layout = self.settings, self.problem, self.schedule, self.layout
        scheme, network, first = layout.scheme, problem.network, state.round

        rounds = first + jnp.arange(layout.block, dtype=jnp.int32)
        steps = first * schedule.round_steps + jnp.arange(layout.block * schedule.round_steps)
        eps = actor.epsilon(steps // schedule.round_steps / schedule.rounds, hyper)
        draws = actor.draw(problem, noise.as_key(state.keys[ACTING]), steps, eps, hyper)
        words = noise.words(noise.as_key(state.keys[SAMPLING]), rounds, schedule.round_updates)
        fixed_target = network.unflatten(state.learner.target_params)

        def collect(t: jax.Array, weights: Any, state: State) -> State:
            """Act, step, shape and store, at the block's step `t`."""
            now = jax.tree.map(lambda x: _at(x, t), draws)
            acting, new = actor.step(problem, state.actor, weights, now, hyper)
            new = jax.lax.optimization_barrier(new)  # or a GPU copies the old state to redo it
            window, ripe = experience.fold(state.window, new)
            cached = []
            if layout.cached:
                cached = [learner.target_values(problem, fixed_target, ripe.next_obs).T]
            rows = experience.pack(ripe, *cached)
            arrival = Arrival(rows, ripe.last, ripe.episode_return, now.lottery)
            offered = self._offered(first * schedule.round_steps + t)
            replay = scheme.add(state.replay, arrival, offered, hyper)
            return state._replace(actor=acting, window=window, replay=replay)

        def learn(i: jax.Array, j: jax.Array, state: State) -> State:
            """Sample and update, for the `j`th time in the block's round `i`."""
            made = self._updates_before(first + i) + j
            progress = jnp.maximum(made, 0).astype(jnp.float32) / schedule.updates
            ready = (made >= 0) & scheme.can_sample(state.replay)
            offered = self._offered(self._steps_before(first + i + 1))
            bits = noise.spread(_at(_at(words, i), j), s.batch_size)
            slots, importance = scheme.sample(state.replay, offered, bits, progress, hyper)
            batch = experience.take(state.replay.rows, slots, problem.features)

            if layout.cached:
                next_values = batch.cached.T
            else:
                target = fixed_target if layout.sync_rounds else self._moving_target(state)
                next_values = learner.target_values(problem, target, batch.next_obs)
            lr = hyper.lr * (1 - progress * (1 - hyper.lr_end))
            learning, td_error = learner.update(
                problem, state.learner, batch, next_values, importance, lr, ready, hyper
            )
            if not layout.sync_rounds and s.target_period != 1:
                learning = learner.follow(problem, learning, made + 1, hyper)
            replay = scheme.feedback(state.replay, slots, td_error, ready, hyper)
            return state._replace(learner=learning, replay=replay)

        def one_round(i: jax.Array, state: State) -> State:
            n = schedule.round_steps
            count = n if n == 1 else jnp.minimum(n, schedule.vector_steps - (first + i) * n)
            weights = network.unflatten(state.learner.params)
            state = repeat(count, lambda k, state: collect(i * n + k, weights, state), state)
            updates = partial(repeat, schedule.round_updates, partial(learn, i))
            return when(first + i >= schedule.warm_rounds, updates, state)

        end = jnp.minimum(first + layout.block, self._eval_round(state.evaluations))
        if not layout.sync_rounds:
            return repeat(end - first, one_round, state)._replace(round=end)
        sync = first + layout.sync_rounds - (first - schedule.warm_rounds) % layout.sync_rounds
        end = jnp.minimum(end, sync)
        state = repeat(end - first, one_round, state)._replace(round=end)
        return self._sync(state, end == sync, hyper)

    def _moving_target(self, state: State) -> Any:
        learning = state.learner
        params = learning.params if self.settings.target_period == 1 else learning.target_params
        return self.problem.network.unflatten(params)

    def _sync(self, state: State, due: jax.Array, hyper: Hyper) -> State:
        """Between blocks: copy the network to the target, and renew the values cached in replay."""
        problem, cached = self.problem, self.layout.cached
        learning = learner.follow(problem, state.learner, self._updates_before(state.round), hyper)
        if not cached:
            return state._replace(learner=learning)
        target = problem.network.unflatten(learning.target_params)
        capacity = len(state.replay.rows)
        slices = ceil_div(capacity, SLICE)
        size = ceil_div(capacity, slices)

        def renew(k: jax.Array, rows: jax.Array) -> jax.Array:
            start = jnp.minimum(k * size, capacity - size)
            old = jax.lax.dynamic_slice_in_dim(rows, start, size)
            batch = experience.unpack(old, problem.features)
            values = learner.target_values(problem, target, batch.next_obs).T
            return write_rows(rows, jnp.hstack([old[:, :-cached], values]), start)

        rows = repeat(due * slices, renew, state.replay.rows)
        return state._replace(learner=learning, replay=state.replay._replace(rows=rows))

    def _evaluate(self, state: State, hyper: Hyper) -> State:
        s, params = self.settings, state.learner.params
        key = noise.as_key(state.keys[VALIDATION])  # the same starts every time
        if s.replay_evals:
            played = episodes.record(self.problem, params, key, s.eval_episodes, hyper)
            scores = played[1].episode_return[-1]
            state = state._replace(replay=self._offer(state, *played, hyper))
        else:
            scores = episodes.returns(self.problem, params, key, s.eval_episodes, hyper)
        eps = actor.epsilon(state.round / self.schedule.rounds, hyper)
        stored = experience.unpack(state.replay.rows, self.problem.features)
        index, learning, acting = state.evaluations, state.learner, state.actor
        return state._replace(
            evaluations=index + 1,
            record=record.note(
                s, state.record, index, sums.mean(scores), eps, learning, acting, stored, hyper
            ),
            learner=learning._replace(sums=jax.tree.map(jnp.zeros_like, learning.sums)),
            actor=acting._replace(finished=jax.tree.map(jnp.zeros_like, acting.finished)),
        )

    def _offer(
        self, state: State, played: episodes.Playing, steps: experience.Experience, hyper: Hyper
    ) -> Replay:
        """Offer recorded evaluation episodes to best replay."""
        rows = experience.pack(experience.n_step_episodes(steps, self.settings.n_step))
        count = self.settings.eval_episodes
        key = jax.random.fold_in(noise.as_key(state.keys[LOTTERY]), state.evaluations)
        lottery = jax.random.uniform(key, (count,), jnp.float32)
        arrival = Arrival(rows[-1], jnp.ones(count, bool), steps.episode_return[-1], lottery)
        lengths = played.running.sum(axis=0, dtype=jnp.int32)
        return best.offer(state.replay, rows.swapaxes(0, 1), lengths, arrival, hyper)

    def _eval_round(self, index: jax.Array) -> jax.Array:
        return jnp.array(self.schedule.eval_rounds, jnp.int32)[index]

    def _steps_before(self, round: jax.Array) -> jax.Array:
        return jnp.minimum(round * self.schedule.round_steps, self.schedule.vector_steps)

    def _updates_before(self, round: jax.Array) -> jax.Array:
        """Negative during the warm-up."""
        return (round - self.schedule.warm_rounds) * self.schedule.round_updates

    def _offered(self, steps: jax.Array) -> jax.Array:
        """The transitions that have reached replay after `steps` vector steps."""
        return (steps - (self.settings.n_step - 1)) * self.settings.num_envs


def _at(x: jax.Array, index: Any) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)
