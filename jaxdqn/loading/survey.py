"""Random play, to find what a task does not declare, and what is wrong with it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.actor import random_action, select
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Id, Start, Step, Task, for_training, with_values
from jaxdqn.errors import InputError
from jaxdqn.fast import noise, xla
from jaxdqn.settings.config import Hyper

EPISODES = 64
MAX_STEPS = 1000
MAX_NUMBERS = 2**21  # steps × features

# A whole number may be an id if it takes at least so many values, and jumps this often.
ID_VALUES, ID_JUMPS = 5, 0.1
COST_VALUES = 50
MAX_GUESSED = 4096  # values of all such features


def random_play(
    task: Task, params: Any, steps: int, watch: Callable[[Start, jax.Array, Step, jax.Array], Any]
) -> Any:
    """`watch(before, action, out, running)` at each step of some episodes, with a fixed key.

    They hold their actions for 1 to 32 steps on average, to reach further than dithering.
    """
    switch = 0.5 ** (jnp.arange(EPISODES) % 6)

    def draw(words: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        lanes = noise.spread(words, EPISODES)  # which compiles sooner than `jax.random`
        return noise.unit(lanes[0]), lanes[1], noise.as_key(lanes[2:].T)

    def step(carry: tuple, words: Any) -> tuple[tuple, Any]:
        now, bits, running = carry
        chance, fresh, keys = draw(words)
        bits = jnp.where(chance < switch, fresh, bits)
        action = random_action(bits, task.num_actions, now.legal)
        out = jax.vmap(lambda k, s, a: task.step(k, s, a, params))(keys, now.state, action)
        alive = running & ~out.terminated & ~out.truncated
        return (select(alive, out.now, now), bits, alive), watch(now, action, out, running)

    words = np.random.default_rng(0).integers(2**32, size=(1 + steps, 4), dtype=np.uint32)
    _, bits, keys = draw(words[0])
    start = jax.vmap(lambda key: task.reset(key, params))(keys)
    return jax.lax.scan(step, (start, bits, jnp.ones(EPISODES, bool)), words[1:])[1]


class Seen(NamedTuple):
    """At each step, over the episodes that are still running."""

    running: Any  # [steps]: how many
    low: Any  # [steps, features]: of the observation that the action was chosen on
    high: Any
    whole: Any  # [steps, features]: whether all are whole numbers
    jumps: Any  # [steps, features]: how many then changed by more than 1
    finite: Any  # [steps, 2]: the observations, the rewards
    rewards: Any  # [steps, episodes]; NaN after an episode's end
    faults: Any  # [steps, 2], or None


def surveyor(raw: Task) -> Callable[[dict[str, Any]], Seen]:
    """A function from real-valued env parameters to what random play sees with them."""
    task = for_training(raw, 1)
    steps = min(task.max_steps, MAX_STEPS, max(MAX_NUMBERS // int(np.prod(task.obs_shape)), 16))

    def watch(now: Start, action: jax.Array, out: Step, running: jax.Array) -> Seen:
        obs, after, live = (
            now.obs.astype(jnp.float32),
            out.obs.astype(jnp.float32),
            running[:, None],
        )
        faults = task.faults(now)
        finite = jnp.isfinite(jnp.hstack([obs, after])).all(axis=1), jnp.isfinite(out.reward)
        return Seen(
            running.sum(),
            jnp.where(live, obs, jnp.inf).min(axis=0),
            jnp.where(live, obs, -jnp.inf).max(axis=0),
            (~live | (obs == jnp.floor(obs))).all(axis=0),
            (live & (jnp.abs(after - obs) > 1)).sum(axis=0),
            (~live | jnp.stack(finite, axis=1)).all(axis=0),
            jnp.where(running, out.reward, jnp.nan),
            None if faults is None else (live & faults).any(axis=0),
        )

    def play(values: dict[str, Any]) -> Seen:
        return random_play(task, with_values(task.params, values), steps, watch)

    return partial(
        lambda f, values: jax.device_get(f(values)),
        jax.jit(play, compiler_options=xla.brief_options(task.obs_shape)),
    )


def shaping_is_finite(problem: Problem, hyper: Hyper) -> jax.Array:
    params, hyper = problem.params(hyper), hyper._replace(coef=jnp.float32(1))

    def watch(now: Start, action: jax.Array, out: Step, running: jax.Array) -> jax.Array:
        memory = problem.shaping.init(params, hyper)
        _, shaped = problem.shape(memory, now.state, action, out, jnp.float32(0.5), hyper)
        return (jnp.isfinite(shaped) | ~running).all()

    return random_play(problem.task, params, min(problem.task.max_steps, MAX_STEPS), watch).all()


def require_sound(name: str, task: Task, seen: Seen) -> None:
    for what, finite in zip(("An observation", "A reward"), seen.finite.all(axis=0), strict=True):
        if not finite:
            raise InputError(f"{what} of --env {name} is NaN or infinite under random play.")
    stuck, stray = (False, False) if seen.faults is None else seen.faults.any(axis=0)
    if stuck:
        raise InputError(
            f"legal of --env {name} allows no action in a state whose episode goes on. Let step "
            "terminate there, or allow an action that passes."
        )
    for i in task.ids or () if stray else ():
        low, high = seen.low[:, i.feature].min(), seen.high[:, i.feature].max()
        if low < i.first or high >= i.first + i.size or not seen.whole[:, i.feature].all():
            raise InputError(
                f"Feature {i.feature} of --env {name} is declared an id from {i.first} to "
                f"{i.first + i.size - 1} (by OBS_CATEGORIES or its space), but random play sees "
                f"{'' if seen.whole[:, i.feature].all() else 'fractions from '}{low:g} to {high:g}."
            )


def shows_clock(seen: Seen) -> bool:
    """Whether the observation tells the time: by a feature that counts, or by flags that do.

    Such features are alike in all episodes at each step.
    """
    several = seen.running >= 2
    low, high = seen.low[several], seen.high[several]
    if len(low) < min(3, len(several)) or len(low) < 2:
        return False
    alike = low[:, (low == high).all(axis=0)]
    change = np.diff(alike, axis=0)
    flags = alike[:, np.isin(alike, (0, 1)).all(axis=0)]
    counts = ((change > 0).all(axis=0) | (change < 0).all(axis=0)).any()
    return bool(counts or (flags.size and len(np.unique(flags, axis=0)) == len(flags)))


def has_costs(seen: Seen) -> bool:
    """Whether the rewards are graded costs that span two orders of magnitude or more."""
    costs = np.unique(-seen.rewards[~np.isnan(seen.rewards)])
    return bool(len(costs) >= COST_VALUES and 0 <= costs[0] <= costs[-1] / 100)


def likely_ids(name: str, obs: Any, seen: Seen) -> tuple[Id, ...]:
    """The whole-number features that jump about as ids do, with room for twice what was seen."""
    leaves = jax.tree.leaves(obs)
    low, high = seen.low.min(axis=0), seen.high.max(axis=0)
    jumping = seen.jumps.sum(axis=0) >= ID_JUMPS * seen.running.sum()
    in_vector = np.concatenate([np.full(x.size, x.ndim < 2) for x in leaves])
    suspects = seen.whole.all(axis=0) & jumping & (high - low + 1 >= ID_VALUES) & in_vector
    sizes = np.minimum(2 * (high - low + 1), MAX_GUESSED + 1).astype(int)
    if len(low) == 1 and suspects[0] and sizes[0] > MAX_GUESSED and leaves[0].dtype.kind in "iu":
        raise InputError(
            f"--env {name} observes one whole number, seen from {low[0]:.0f} to {high[0]:.0f}. "
            "If it is an id, add the line OBS_CATEGORIES = n, with n above the largest; if it "
            "is a quantity, add OBS_CATEGORIES = 0."
        )
    chosen = np.flatnonzero(suspects & (sizes <= MAX_GUESSED))
    if sizes[chosen].sum() > MAX_GUESSED:
        return ()
    return tuple(Id(int(i), int(low[i]), int(sizes[i]), declared=False) for i in chosen)
