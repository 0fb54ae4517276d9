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
from jaxdqn.settings.shapes import CHANNELS, Conv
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
    scales: dict[str, np.ndarray]  # the fields of `agent.inputs.Scales`
    diverged: bool = False


def named_scales(flat: np.ndarray, close_ups: bool) -> dict[str, np.ndarray]:
    parts = np.split(flat[:-3], 4 if close_ups else 2) + [flat[:0]] * 2
    scales = dict(zip(("obs_shift", "obs_scale", "obs_mean", "obs_zoom"), parts, strict=False))
    names = "value_mean", "value_spread", "largest_reward"
    return scales | {name: np.asarray(x) for name, x in zip(names, flat[-3:], strict=True)}


class Policy(numpy_policy.GreedyPolicy):
    """`policy(observations)` gives greedy actions and `policy.q_values(observations)` values.

    Both take the env's raw observations, one or a batch, NumPy or JAX, also under `jax.jit`.
    `policy.scales` are those that the network was saved with.
    """

    def __init__(
        self, s: Settings, task: dict[str, Any], stored: Stored, forward: Callable | None = None
    ) -> None:
        facts: dict[str, Any] = {"outputs": 1, "ids": []} | {
            k: x for k, x in task.items() if k != "optimal_return"
        }
        self._arrays: dict[str, Any] = {}
        self.scales = stored.scales
        if forward is None:
            frame = math.prod(task["obs_shape"]) // s.history
            facts["ids"] = [[i + k * frame, *x] for k in range(s.history) for i, *x in facts["ids"]]
            facts |= {name: s[name] for name in ("activation", "activate_output", "dueling")}
            facts["depth"] = s.hidden.count("x") + 2
            if s.network == "conv":
                facts["image"] = [s.history, *task["obs_shape"][s.history > 1 :], 1][:4]
                facts["conv"] = list(Conv.of(*facts["image"][1:3]))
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
    arrays, shapes = stored.scales, dict[str, tuple[int, ...]]()
    inputs = len(arrays["obs_shift"]) + len(arrays["obs_mean"])
    last = (facts["num_actions"] + s.dueling) * facts["outputs"]
    if "conv" in facts:
        (size, _, rows, columns), (frames, _, _, channels) = facts["conv"], facts["image"]
        shapes = {"conv_bias": (CHANNELS,), "conv_kernel": (CHANNELS, size**2 * frames * channels)}
        inputs = CHANNELS * rows * columns
    for i, width in enumerate((*map(int, s.hidden.split("x")), last)):
        shapes |= {f"bias_{i}": (width,), f"kernel_{i}": (width, inputs)}
        if i == 0 and facts["ids"]:
            shapes["table"] = sum(size for _, _, size, _ in facts["ids"]), width
        inputs = width
    pieces = np.split(
        stored.params, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1]
    )
    return arrays | {k: x.reshape(shapes[k]) for k, x in zip(shapes, pieces, strict=True)}
