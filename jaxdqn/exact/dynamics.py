"""A task as the audit steps it: states are rows of 32-bit words, so that they can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent.task import Task, action_of
from jaxdqn.agent.types import Transition
from jaxdqn.exact.model import ROUNDING
from jaxdqn.fast.tracing import reads

Term = Callable[[Transition], jax.Array]  # what a shaping adds to the reward, at coefficient 1
CHUNK = 2**15  # rows in one call


class TooLargeError(Exception):
    """The task cannot be solved this way within the budget. The message says why."""


class Moves(NamedTuple):
    """Transitions, [count]."""

    before: np.ndarray  # [count, words]
    action: np.ndarray
    after: np.ndarray  # [count, words]
    terminated: np.ndarray


def in_chunks(function: Callable[..., Any], *columns: np.ndarray, size: int = CHUNK) -> Any:
    """A jitted `function` of rows, applied at one padded shape so that it compiles once."""
    count, results = len(columns[0]), []
    for first in range(0, count, size):
        chunk = [x[first : first + size] for x in columns]
        if missing := size - len(chunk[0]):
            chunk = [np.concatenate([x, np.repeat(x[-1:], missing, axis=0)]) for x in chunk]
        results.append(jax.tree.map(np.asarray, function(*chunk)))
    return jax.tree.map(lambda *xs: np.concatenate(xs)[:count], *results)


class Dynamics:
    """A gymnax state's clock is held at 0, unless the task or one of `terms` needs it."""

    def __init__(self, task: Task, gamma: float, terms: Sequence[Term]) -> None:
        self.task, self.gamma, key = task, gamma, jax.random.key(0)
        self._sample = jax.eval_shape(lambda: task.reset(key, task.params)[0])
        self._leaves, self._structure = jax.tree.flatten(self._sample)
        self.words = sum(leaf.size for leaf in self._leaves)
        self.clockless = False
        self._masks = jax.jit(jax.vmap(self.mask))
        self._shapings: dict[Term, Any] = {}
        if any(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in self._leaves):
            raise TooLargeError("its state holds a random key")
        row = jax.ShapeDtypeStruct((self.words,), jnp.uint32)
        self.random = reads(self.step, key, row, np.int32(0))
        self.random_start = reads(self.reset, key)
        self.clockless = task.clocked and not self._needs_clock(terms)

    def keep_clock(self) -> None:
        self.clockless = False

    def pack(self, state: Any) -> jax.Array:
        state = replace(state, time=0) if self.clockless else state
        words = []
        for x, leaf in zip(jax.tree.leaves(state), self._leaves, strict=True):
            wide = jnp.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else jnp.int32
            words.append(jax.lax.bitcast_convert_type(jnp.ravel(x).astype(wide), jnp.uint32))
        return jnp.concatenate(words) if words else jnp.zeros(0, jnp.uint32)

    def unpack(self, words: Any) -> Any:
        """Of one row or many, in NumPy or JAX."""
        leaves, first = [], 0
        for leaf in self._leaves:
            wide = np.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else np.int32
            own, first = words[..., first : first + leaf.size], first + leaf.size
            leaves.append(own.view(wide).astype(leaf.dtype).reshape(own.shape[:-1] + leaf.shape))
        return jax.tree.unflatten(self._structure, leaves)

    def fields(self, words: np.ndarray) -> dict[str, np.ndarray]:
        """Each number in the states [count, words], by its name."""
        named = {}
        for path, x in jax.tree.leaves_with_path(self.task.own_state(self.unpack(words))):
            name = jax.tree_util.keystr(path, simple=True, separator=".") or "state"
            for index in np.ndindex(x.shape[1:]):
                named[name + (str(list(index)) if index else "")] = x[(slice(None), *index)]
        return {k: x for k, x in named.items() if not (self.clockless and k == "time")}

    def reset(self, key: jax.Array) -> jax.Array:
        return self.pack(self.task.reset(key, self.task.params)[0])

    def step(self, key: jax.Array, words: jax.Array, action: Any) -> tuple[jax.Array, ...]:
        """The next state, the reward, and whether the task terminated."""
        state, reward, terminated = self._step(key, self.unpack(words), action)
        return self.pack(state), reward, terminated

    def _step(self, key: jax.Array, state: Any, action: Any) -> tuple[Any, jax.Array, jax.Array]:
        with jax.default_matmul_precision("highest"):  # a GPU would round the physics to TF32
            out = self.task.step(key, state, action, self.task.params)
        reward = jnp.asarray(out.reward, jnp.float32).reshape(())
        return out.state, reward, jnp.reshape(out.terminated, ())

    def _transition(self, before: Any, action: Any, after: Any, *rest: Any) -> Transition:
        own = self.task.own_state
        return Transition(own(before), action_of(self.task.actions, action), own(after), *rest)

    def mask(self, words: jax.Array) -> jax.Array:
        """[actions]: which are legal in one state."""
        task = self.task
        if not task.legal:
            return jnp.ones(task.num_actions, bool)
        return jnp.asarray(task.legal(task.own_state(self.unpack(words)), task.params))

    def legal(self, states: np.ndarray) -> np.ndarray:
        """[states, actions]."""
        if not self.task.legal or not len(states):
            return np.ones((len(states), self.task.num_actions), bool)
        return in_chunks(self._masks, states, size=256)

    def _needs_clock(self, terms: Sequence[Term]) -> bool:
        def effects(time: jax.Array, state: Any) -> Any:
            state, action = replace(state, time=time), jnp.int32(0)
            after, reward, _ = self._step(jax.random.key(0), state, action)
            moved = self._transition(
                state, action, after, jnp.bool_(False), jnp.float32(self.gamma)
            )
            mask = self.task.legal and self.task.legal(state, self.task.params)
            return replace(after, time=0), reward, mask, [term(moved) for term in terms]

        return reads(effects, self._sample.time, self._sample)

    def ends_by_the_clock(self, states: np.ndarray) -> bool:
        """Whether the time decides a termination, tried on a spread of `states` and times.

        Tracing cannot tell: a class may test its limit, which the loader then cancels.
        """

        def ends(time: jax.Array, words: jax.Array, action: jax.Array) -> jax.Array:
            return self._step(jax.random.key(0), replace(self.unpack(words), time=time), action)[2]

        if not self.clockless or not reads(ends, self._sample.time, states[0], np.int32(0)):
            return False
        times = np.linspace(0, self.task.max_steps - 1, 1000).astype(np.int32)
        rows = np.random.default_rng(0).permutation(len(states) * self.task.num_actions)[:8192]
        tried = jax.jit(jax.vmap(jax.vmap(ends, (None, 0, 0)), (0, None, None)))(
            times, states[rows % len(states)], (rows // len(states)).astype(np.int32)
        )
        return bool((tried != tried[0]).any())

    def shaping(self, term: Term, moves: Moves) -> tuple[np.ndarray, np.ndarray]:
        """`term` on `moves`, and what is left of it once a potential difference is taken out.

        Any potential may be taken out without changing the optimum (Ng, Harada and Russell, 1999).
        The one tried is that which explains the term for staying in place.
        """
        if term not in self._shapings:
            self._shapings[term] = self._compiled(term, moves)
        wide, function = self._shapings[term]
        with jax.enable_x64(wide):
            whole, here, there = (x.astype(float) for x in in_chunks(function, *moves))
        with np.errstate(invalid="ignore"):
            here, there = here / (self.gamma - 1), there / (self.gamma - 1)
            there = np.where(moves.terminated, 0, there)
            left = whole - (self.gamma * there - here)
            rounding = ROUNDING / (1 - self.gamma) * (np.abs(here) + np.abs(there))
            return whole, np.where(np.abs(left) <= rounding, 0, left)

    def _compiled(self, term: Term, moves: Moves) -> tuple[bool, Any]:
        """With γ in float64, unless the function cannot be traced so."""

        def three(gamma: Any, before: Any, action: Any, after: Any, terminated: Any) -> Any:
            def staying(state: Any) -> jax.Array:
                return term(self._transition(state, jnp.int32(0), state, jnp.bool_(False), gamma))

            gamma, before, after = jnp.asarray(gamma), self.unpack(before), self.unpack(after)
            with jax.default_matmul_precision("highest"):
                moved = term(self._transition(before, action, after, terminated, gamma))
                return moved, staying(before), staying(after)

        wide, narrow = (jax.vmap(partial(three, t(self.gamma))) for t in (np.float64, np.float32))
        try:
            with jax.enable_x64(True):
                jax.eval_shape(wide, *moves)
        except Exception:  # it has passed its checks in 32 bits
            return False, jax.jit(narrow)
        return True, jax.jit(wide)
