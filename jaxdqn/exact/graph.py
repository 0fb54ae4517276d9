"""States and the transitions between them: what enumeration and a grid both make of a task."""

from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxdqn.errors import InputError
from jaxdqn.exact.dynamics import Dynamics, Moves, Term
from jaxdqn.exact.model import Model

PIECE = 2**18  # transitions shaped at once, which bounds memory


class Shaped(NamedTuple):
    """A shaping on a graph, less a potential difference where that makes it smaller."""

    terms: np.ndarray  # [transitions]
    reduced: bool


@dataclass
class Graph:
    """The transitions of a random step come in independent batches, each a model of its own."""

    dynamics: Dynamics
    states: np.ndarray  # [states, words]
    terminal: np.ndarray  # [states]
    rows: np.ndarray  # [transitions], ascending: action × states + state
    targets: np.ndarray  # [transitions]
    chances: np.ndarray  # [batches, transitions], in any unit within a row
    rewards: np.ndarray  # [batches, actions, states]
    legal: np.ndarray  # [actions, states]; in a state that allows none, nothing happens
    laps: np.ndarray | None = None  # [transitions, words]: added to a target's periodic fields
    _shaped: dict[Term, Shaped] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def __post_init__(self) -> None:
        if not np.isfinite(self.rewards).all():
            raise InputError("A reward of the task is NaN or infinite in a state of the audit.")

    @cached_property
    def _starts_of_rows(self) -> np.ndarray:
        counts = np.bincount(self.rows, minlength=self.rewards[0].size)
        return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)

    def model(self, batch: int | None = None) -> tuple[Model, np.ndarray]:
        """One batch, or all pooled, and its rewards."""
        own = slice(None) if batch is None else slice(batch, batch + 1)
        chances = self.chances[own].sum(axis=0, dtype=float)
        chances /= np.bincount(self.rows, chances)[self.rows]
        shape = self.rewards[0].size, len(self.states)
        moves = sparse.csr_array((chances, self.targets, self._starts_of_rows), shape)
        reward, allowed = (
            self.rewards[own].mean(axis=0, dtype=float),
            self.legal | ~self.legal.any(axis=0),
        )
        return Model(moves, self.dynamics.gamma), np.where(allowed, reward, -np.inf)

    def expected(self, model: Model, values: np.ndarray) -> np.ndarray:
        """The mean of `values`, [transitions], for each action and state."""
        sums = np.bincount(self.rows, model.moves.data * values, self.rewards[0].size)
        return sums.reshape(-1, len(self.states))

    def moves(self, chosen: slice | np.ndarray) -> Moves:
        action, source = np.divmod(self.rows[chosen], len(self.states))
        after = self.states.take(self.targets[chosen], axis=0)
        if self.laps is not None:
            after = (after.view(np.float32) + self.laps[chosen]).view(np.uint32)
        ended = self.terminal[self.targets[chosen]]
        return Moves(self.states.take(source, axis=0), action.astype(np.int32), after, ended)

    def shaped(self, term: Term) -> Shaped:
        with self._lock:
            if term not in self._shaped:
                self._shaped = dict([*self._shaped.items()][-2:]) | {term: self._shape(term)}
            return self._shaped[term]

    def _shape(self, term: Term) -> Shaped:
        pieces = [
            self.dynamics.shaping(term, self.moves(slice(first, first + PIECE)))
            for first in range(0, len(self.rows), PIECE)
        ]
        whole, left = map(np.concatenate, zip(*pieces, strict=True))
        if not np.isfinite(whole).all():
            raise InputError("A shaping term is NaN or infinite in a state of the audit.")
        reduced = bool(np.abs(left).sum() < np.abs(whole).sum())
        return Shaped(left if reduced else whole, reduced)
