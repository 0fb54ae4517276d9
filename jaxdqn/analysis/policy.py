"""A stored network as a policy."""

import base64
import inspect
import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdqn.analysis import numpy_policy
from jaxdqn.errors import InputError
from jaxdqn.settings.combination import Settings
from jaxdqn.store import files

EXPORT = """

def _array(shape, text):
    import base64

    return np.frombuffer(base64.b85decode(text), "<f4").reshape(shape)


_arrays = {{{arrays}
}}
_facts = {facts!r}
policy = GreedyPolicy(mlp(_arrays, _facts), _facts)
"""


class Stored(NamedTuple):
    """One network of one run."""

    params: np.ndarray  # flat
    obs_scaling: np.ndarray  # [2, features]: shift and scale
    reward_scale: float
    diverged: bool = False


class Policy(numpy_policy.GreedyPolicy):
    """`policy(observations)` gives greedy actions and `policy.q_values(observations)` values.

    Both take the env's raw observations, one or a batch, NumPy or JAX, also under `jax.jit`.
    """

    def __init__(
        self, s: Settings, task: dict[str, Any], stored: Stored, forward: Callable | None = None
    ) -> None:
        facts: dict[str, Any] = {"outputs": 1, "ids": []} | {k: x for k, x in task.items() if k != "optimal_return"}
        self._arrays: dict[str, Any] = {}
        if forward is None:
            frame = math.prod(task["obs_shape"]) // s.history
            facts["ids"] = [[i + k * frame, *x] for k in range(s.history) for i, *x in facts["ids"]]
            facts |= {name: s[name] for name in ("activation", "activate_output", "dueling")}
            facts["depth"] = s.hidden.count("x") + 2
            self._arrays = _named(s, facts, stored)
            forward = numpy_policy.mlp(self._arrays, facts)
        super().__init__(forward, facts)

    def export(self, path: str | PathLike[str]) -> None:
        """Write a Python file that needs only NumPy, and defines the same `policy`."""
        if not self._arrays:
            raise InputError("Only a policy with the built-in network can be exported.")

        def literal(x: np.ndarray) -> str:
            return f"_array({x.shape}, {base64.b85encode(x.astype('<f4').tobytes()).decode()!r})"

        arrays = "".join(f"\n    {name!r}: {literal(x)}," for name, x in self._arrays.items())
        tail = EXPORT.format(arrays=arrays, facts=self.facts)
        files.write_bytes(Path(path), (inspect.getsource(numpy_policy) + tail).encode())


def _named(s: Settings, facts: dict[str, Any], stored: Stored) -> dict[str, np.ndarray]:
    """The scales, and the flat weights cut up as `agent/network.py` lays them out."""
    arrays = dict(zip(("obs_shift", "obs_scale"), stored.obs_scaling, strict=True))
    arrays["reward_scale"] = np.array(stored.reward_scale, np.float32)
    shapes: dict[str, tuple[int, ...]] = {}
    inputs, last = len(arrays["obs_shift"]), (facts["num_actions"] + s.dueling) * facts["outputs"]
    for i, width in enumerate((*map(int, s.hidden.split("x")), last)):
        shapes |= {f"bias_{i}": (width,), f"kernel_{i}": (width, inputs)}
        if i == 0 and facts["ids"]:
            shapes["table"] = sum(size for _, _, size, _ in facts["ids"]), width
        inputs = width
    pieces = np.split(
        stored.params, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1]
    )
    return arrays | {k: x.reshape(shapes[k]) for k, x in zip(shapes, pieces, strict=True)}
