"""The training step: act, step, shape, store; sample, update. `loop.py` repeats it."""

from typing import Any, NamedTuple

import jax

from jaxdqn.agent import actor, experience, learner
from jaxdqn.agent.network import Weights
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.record import Tally
from jaxdqn.agent.replay.rows import RowFormat
from jaxdqn.agent.replay.uniform import Arrival, Replay, Scheme
from jaxdqn.agent.scales import Seen
from jaxdqn.agent.target import Target
from jaxdqn.fast.batching import settled
from jaxdqn.fast.noise import as_key
from jaxdqn.fast.targets import FrozenTarget
from jaxdqn.settings.config import Hyper


class Agent(NamedTuple):
    """All that the step changes."""

    actor: actor.Actor
    memory: Any  # the shaping's
    window: experience.Experience  # transitions that wait for their n-step return
    replay: Replay
    learner: learner.Learner
    seen: Seen  # for the scales
    tally: Tally


class Clock(NamedTuple):
    progress: jax.Array  # from 0 to 1: of the steps while collecting, of the updates while learning
    offered: jax.Array  # transitions that have come to replay
    updates: jax.Array  # scheduled so far


class Step(NamedTuple):
    problem: Problem
    format: RowFormat
    scheme: Scheme
    target: Target | FrozenTarget
    hyper: Hyper

    def collect(self, agent: Agent, weights: Weights, draws: actor.Draws, clock: Clock) -> Agent:
        """One step of every environment, into replay."""
        problem, format, scheme, target, hyper = self
        now, progress = agent.actor.now, clock.progress

        acting, action, cut = actor.act(problem, agent.actor, weights, draws)
        out = problem.step(as_key(draws.key), now.state, action, hyper)
        memory, shaped = problem.shape(agent.memory, now.state, action, out, progress, hyper)
        acting, last, episode = actor.follow(problem, acting, out, shaped, draws, progress, hyper)

        new = experience.of_step(now, action, out, shaped, last, hyper.gamma)
        new = new._replace(episode=episode if problem.admission else None)
        window, ripe = experience.fold(agent.window, settled(new), cut)
        arrival = Arrival(format.pack(ripe, target.stored(ripe)), ripe.last, ripe.episode)
        replay = scheme.add(agent.replay, arrival, clock.offered, hyper)
        seen = agent.seen.with_step(problem.network.encoding, weights.scales, out.obs, shaped)
        tally = agent.tally.with_step(last, episode, problem.task.faults(now))
        return Agent(acting, memory, window, replay, agent.learner, seen, tally)

    def learn(self, agent: Agent, bits: jax.Array, clock: Clock, warm: jax.Array) -> Agent:
        """One update, on the batch that the random words `bits` draw."""
        problem, format, scheme, target, hyper = self
        old, ready = agent.learner, warm & scheme.can_sample(agent.replay)

        slots, importance = scheme.sample(agent.replay, clock.offered, bits, clock.progress, hyper)
        batch = format.take(agent.replay.rows, slots)
        targets = target.weights(old), target.of_next(old, batch)
        new, info = learner.update(
            problem, old, batch, *targets, importance, bits, clock.progress, hyper
        )
        new = target.after_update(new, clock.updates + 1)
        replay = scheme.feedback(agent.replay, slots, info.error, ready, hyper)

        seen = agent.seen.with_update(old.scales, info.q + info.error, info.share)
        tally = agent.tally.with_update(info, old.scales)
        new, seen, tally = actor.select(ready, (new, seen, tally), (old, agent.seen, agent.tally))
        return agent._replace(replay=replay, learner=new, seen=seen, tally=tally)
