"""Every state that a finite task can reach, found by stepping it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.errors import InputError
from jaxdqn.exact import strata
from jaxdqn.exact.dynamics import Dynamics, TooLargeError, in_chunks
from jaxdqn.exact.graph import Graph
from jaxdqn.exact.model import horizon
from jaxdqn.fast.noise import spread

BATCHES = 12
MAX_WORDS = 2**25  # in all states, and in the samples of one call
AT_ONCE = 2**20  # samples


class Limits(NamedTuple):
    states: int
    transitions: int


class Outcomes(NamedTuple):
    """The distinct results of some rows, each a state and an action."""

    row: np.ndarray  # [outcomes], ascending
    after: np.ndarray  # [outcomes, words + 1]: the state, and whether it is terminal
    counts: np.ndarray  # [batches, outcomes]
    rewards: np.ndarray  # [batches, rows]: the means


class Sampler:
    """Calls `function(key, *row)` with the same keys for each row: `size` a batch, or just one."""

    def __init__(self, function: Callable[..., Any], size: int, words: int) -> None:
        self.size = size
        self.keys = strata.key_data(BATCHES if size > 1 else 1, size)
        samples = self.keys[..., 0].size
        self.chunk = int(np.clip(min(AT_ONCE, MAX_WORDS // (words + 1)) // samples, 1, 4096))

        def one(data: jax.Array, *row: Any) -> tuple[jax.Array, jax.Array]:
            state, reward, ended = strata.call(function, data, max(size, strata.SIZES[0]), *row)
            return jnp.append(state, jnp.uint32(ended)), reward

        def digest(data: jax.Array, *row: Any) -> tuple[jax.Array, jax.Array]:
            after, reward = one(data, *row)
            salts = spread(jnp.uint32(1), len(after))
            return spread(after + salts, 1).sum(dtype=jnp.uint32), reward

        def digests(keys: jax.Array, *row: Any) -> tuple[jax.Array, ...]:
            hashes, rewards = jax.vmap(jax.vmap(lambda data: digest(data, *row)))(keys)
            return hashes, rewards[0, 0], (rewards - rewards[0, 0]).mean(axis=1)

        self._one = jax.jit(jax.vmap(one))
        self._digests = partial(
            jax.jit(lambda keys, *rows: jax.vmap(partial(digests, keys))(*rows)),
            jax.device_put(self.keys),
        )

    def __call__(self, *rows: np.ndarray) -> Outcomes:
        """Of up to `chunk` rows. A few get a small program, since a corridor has only a few."""
        count = len(rows[0])
        if self.size == 1:
            keys, size = np.zeros((count, 2), np.uint32), 32 if count <= 128 else self.chunk
            after, rewards = in_chunks(self._one, keys, *rows, size=size)
            return Outcomes(np.arange(count), after, np.ones((1, count), np.uint16), rewards[None])

        size = min(32, self.chunk) if count <= 512 else self.chunk
        hashes, first, offsets = in_chunks(self._digests, *rows, size=size)
        # Sorted by hash, then batch, then key, equal outcomes lie together and name their keys.
        order = hashes.astype(np.uint64) << 32
        order |= (np.arange(BATCHES)[:, None] << 16 | np.arange(self.size)).astype(np.uint64)
        order = order.reshape(count, -1)
        order.sort()
        begins = np.ones(order.shape, bool)
        np.greater_equal(order[:, 1:] ^ order[:, :-1], 2**16, out=begins[:, 1:])
        at = np.flatnonzero(begins)
        row, run = at // order.shape[1], order.ravel()[at]
        batch, place = (run >> 16) & 0xFFFF, run & 0xFFFF
        new = np.append(True, (np.diff(row) > 0) | (np.diff(run >> 32) > 0))
        counts = np.zeros((BATCHES, new.sum()), np.uint16)
        counts[batch, np.cumsum(new) - 1] = np.diff(at, append=order.size)
        keys, row = self.keys[batch[new], place[new]], row[new]
        after, _ = in_chunks(self._one, keys, *(x[row] for x in rows), size=1024)
        return Outcomes(row, after, counts, first.astype(float) + offsets.T)


class Enumerator:
    def __init__(self, dynamics: Dynamics, limits: Limits) -> None:
        self.dynamics, self.limits = dynamics, limits
        self.most = min(limits.states, MAX_WORDS // (dynamics.words + 1))
        self.numbers: dict[bytes, int] = {}
        self.states: list[bytes] = []

        fits = [n for n in strata.SIZES if n * BATCHES * dynamics.words <= MAX_WORDS]
        size = max(fits, default=strata.SIZES[0]) if dynamics.random_start else 1
        for trial in dict.fromkeys([min(size, strata.SIZES[3]), size]):
            sampler = Sampler(lambda key, _: (dynamics.reset(key), 0.0, False), trial, 1)
            found = sampler(np.zeros(1, np.int32))
            if trial > 1 and found.counts.sum(axis=0).max() <= 1 + (trial == size):
                raise TooLargeError("its starts take too many values")
        self.start_size, self._starts = size, (self._number(found.after), found.counts / size)

    def starts(self) -> np.ndarray:
        """The chance of each state at the start, [batches, states]."""
        numbers, chances = self._starts
        return np.stack([np.bincount(numbers, x, len(self.states)) for x in chances])

    def _number(self, rows: np.ndarray) -> np.ndarray:
        """The numbers of states, new ones getting the next."""
        numbers, states, found = self.numbers, self.states, []
        for state in np.ascontiguousarray(rows).view(f"V{4 * rows.shape[1]}").ravel().tolist():
            found.append(number := numbers.setdefault(state, len(states)))
            if number == len(states):
                states.append(state)
        if len(states) > self.most:
            raise TooLargeError(f"it reaches more than {self.most:,} states")
        return np.array(found, np.int32)

    def _rows(self, first: int, end: int) -> np.ndarray:
        return np.frombuffer(b"".join(self.states[first:end]), np.uint32).reshape(end - first, -1)

    def graph(self, size: int) -> Graph:
        """Step every state breadth first, with `size` keys a batch.

        A task that counts for ever is cut off where discounting leaves under 10⁻¹⁶ of what follows
        its time limit.
        """
        dynamics, actions = self.dynamics, self.dynamics.task.num_actions
        sampler, found, done, count = Sampler(dynamics.step, size, dynamics.words), [], 0, 0
        for _ in range(dynamics.task.max_steps + horizon(dynamics.gamma, 1e-16)):
            level = self._rows(done, end := len(self.states))
            source = np.flatnonzero(level[:, -1] == 0)
            if not (legal := dynamics.legal(level[source, :-1])).any(axis=1).all():
                raise InputError("The task allows no action in a state whose episode goes on.")
            if count + legal.sum() > self.limits.transitions:
                raise self._too_many()
            owners, choices = legal.nonzero()
            for first in range(0, len(owners), sampler.chunk):
                some = slice(first, first + sampler.chunk)
                state, action = source[owners[some]], choices[some].astype(np.int32)
                out = sampler(level[state, :-1], action)
                targets, state = self._number(out.after), state + done
                edges = state[out.row], action[out.row], targets, out.counts
                found.append((state, action, out.rewards, *edges))
                if (count := count + len(targets)) > self.limits.transitions:
                    raise self._too_many()
            if (done := end) == len(self.states):
                break

        state, action, means, source, taken, targets, counts = (
            np.concatenate(x, axis=-1) for x in zip(*found, strict=True)
        )
        states = self._rows(0, len(self.states))
        rewards = np.zeros((len(means), actions, len(states)))
        rewards[:, action, state] = means
        legal = np.zeros((actions, len(states)), bool)
        legal[action, state] = True
        rows = (taken * len(states) + source).astype(np.int32)
        order = np.argsort(rows, kind="stable")
        if (counts == counts[0]).all() and (rewards == rewards[0]).all():  # not random after all
            counts, rewards = counts[:1], rewards[:1]
        ends = states[:, -1] > 0
        return Graph(
            dynamics,
            states[:, :-1],
            ends,
            rows[order],
            targets[order],
            counts[:, order],
            rewards,
            legal,
        )

    def _too_many(self) -> TooLargeError:
        return TooLargeError(f"it has more than {self.limits.transitions:,} transitions")
