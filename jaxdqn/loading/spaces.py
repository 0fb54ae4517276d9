"""Action and observation spaces, whether gymnax's, Gymnasium's or a package's own."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxdqn.agent.task import Actions, Id
from jaxdqn.errors import InputError

MAX_PRODUCT = 4096  # actions made from several inputs, or from levels of a real one
MAX_CELLS = 1_000_000  # values of all ids together
BINS = {1: 9, 2: 5}  # by the number of real inputs; 3 for more


def _parts(space: Any) -> list[Any] | None:
    """Those of a product, in the order in which JAX flattens its values."""
    parts = getattr(space, "spaces", None)
    return (
        [parts[k] for k in sorted(parts)] if isinstance(parts, Mapping) else parts and list(parts)
    )


def _counted(space: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The first value and the number of values of each entry, if the space is discrete."""
    if type(space).__name__ == "MultiBinary":
        return np.zeros(space.shape, int), np.full(space.shape, 2)
    sizes = getattr(space, "nvec", getattr(space, "n", None))
    if sizes is None:
        return None
    return np.broadcast_to(getattr(space, "start", 0), np.shape(sizes)), np.asarray(sizes, int)


def is_real(space: Any) -> bool:
    if parts := _parts(space):
        return any(map(is_real, parts))
    return hasattr(space, "low") and np.dtype(getattr(space, "dtype", float)).kind == "f"


def real_inputs(space: Any) -> int:
    if parts := _parts(space):
        return sum(map(real_inputs, parts))
    return math.prod(space.shape) if is_real(space) else 0


def default_bins(space: Any) -> int | None:
    return BINS.get(real_inputs(space), 3) if is_real(space) else None


class Range:
    """The space that ACTION_RANGE declares."""

    dtype = np.float32

    def __init__(self, what: str, declared: Any) -> None:
        try:
            self.low, self.high = np.broadcast_arrays(*(np.asarray(x, float) for x in declared))
        except (TypeError, ValueError):
            raise InputError(
                f"ACTION_RANGE of {what} must be (low, high): two numbers, or two like arrays."
            ) from None
        self.shape = self.low.shape


def _levels(what: str, space: Any, bins: int) -> tuple[list[Any], tuple[int, ...]]:
    """The values that each input takes, and the shape in which they are passed."""
    if parts := _parts(space):
        found = [_levels(what, part, bins) for part in parts]
        if any(len(levels) != 1 for levels, _ in found):
            raise InputError(f"Each part of the action space of {what} must be a single number.")
        return [levels[0] for levels, _ in found], (len(found),)
    if counted := _counted(space):
        first, sizes = counted
        return [range(a, a + n) for a, n in zip(first.flat, sizes.flat, strict=True)], sizes.shape
    if not hasattr(space, "low"):
        raise InputError(
            f"{what} has a {type(space).__name__} action space, which cannot be listed."
        )
    low, high = (
        np.broadcast_to(np.asarray(x, float), space.shape) for x in (space.low, space.high)
    )
    if not low.size or not ((low < high) & (np.abs(low) < 1e30) & (np.abs(high) < 1e30)).all():
        raise InputError(
            f"The action range of {what} (its ACTION_RANGE or action space) must be finite, with "
            f"low below high, not {low.tolist()} to {high.tolist()}."
        )
    ends, real = zip(low.flat, high.flat, strict=True), is_real(space)
    return [
        np.linspace(a, b, bins) if real else range(int(a), int(b) + 1) for a, b in ends
    ], low.shape


def actions_of(what: str, space: Any, bins: int | None) -> tuple[int, Actions | None]:
    """How many actions there are, and what each is. The last input varies fastest."""
    levels, shape = _levels(what, space, bins or default_bins(space) or 0)
    count = math.prod(map(len, levels))
    if shape == () and isinstance(levels[0], range) and levels[0].start == 0:
        return count, None
    if count > MAX_PRODUCT:
        advice = "lower --action-bins" if is_real(space) else "DQN needs a value for each"
        raise InputError(
            f"{what} has {count:,} actions, and the limit is {MAX_PRODUCT:,}; {advice}."
        )
    values = np.array(list(itertools.product(*levels)), np.float32 if is_real(space) else np.int32)
    parts = getattr(space, "spaces", None)
    names = tuple(sorted(parts)) if isinstance(parts, Mapping) else ()
    return count, Actions(values.reshape(count, *shape), names)


def ids_of_space(space: Any, obs: Any) -> tuple[Id, ...] | None:
    """The ids that an observation space declares; None if it has none, or does not fit `obs`."""

    def entries(space: Any) -> list[tuple[int, int]]:
        if parts := _parts(space):
            return [entry for part in parts for entry in entries(part)]
        if (counted := _counted(space)) and type(space).__name__ != "MultiBinary":
            return list(zip(*(x.ravel().tolist() for x in counted), strict=True))
        return [(0, 0)] * int(np.prod(getattr(space, "shape", None) or ()))

    found = entries(space)
    if len(found) != sum(x.size for x in jax.tree.leaves(obs)):
        return None
    return tuple(Id(i, first, size) for i, (first, size) in enumerate(found) if size) or None


def ids_of_categories(what: str, declared: Any, obs: Any) -> tuple[Id, ...]:
    """Those that OBS_CATEGORIES declares: one count for all features, or one for each."""
    features = sum(x.size for x in jax.tree.leaves(obs))
    counts = np.concatenate([np.ravel(x) for x in jax.tree.leaves(declared)] or [np.zeros(0)])
    if np.isscalar(declared):
        counts = np.repeat(counts, features)
    if len(counts) != features or counts.dtype.kind not in "iu" or (counts < 0).any():
        raise InputError(
            f"OBS_CATEGORIES of {what} must be a whole number, or one for each of its {features} "
            f"features with 0 for a quantity, not {declared!r}."
        )
    return tuple(Id(i, 0, int(size)) for i, size in enumerate(counts) if size)
