"""A stored network as a policy."""

import base64
import inspect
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


_layers = [{layers}
]
policy = GreedyPolicy(
    mlp(_layers, *{options!r}),
    obs_shape={policy.obs_shape!r},
    shift={shift},
    scale={scale},
    reward_scale={policy.reward_scale!r},
)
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
        self._layers: list[tuple[np.ndarray, np.ndarray]] = []
        self._options = (
            s.activation,
            s.activate_output,
            s.dueling,
            outputs := task.get("outputs", 1),
        )
        shift, scale = stored.obs_scaling
        if forward is None:
            params, inputs = stored.params, len(shift)
            for width in (
                *map(int, s.hidden.split("x")),
                (task["num_actions"] + s.dueling) * outputs,
            ):
                bias, kernel, params = np.split(params, [width, width * (1 + inputs)])
                self._layers.append((kernel.reshape(width, inputs).T, bias))
                inputs = width
            forward = numpy_policy.mlp(self._layers, *self._options)
        super().__init__(forward, task["obs_shape"], shift, scale, stored.reward_scale)

    def export(self, path: str | PathLike[str]) -> None:
        """Write a Python file that needs only NumPy, and defines the same `policy`."""
        if not self._layers:
            raise InputError("Only a policy with the built-in network can be exported.")

        def literal(x: np.ndarray) -> str:
            return f"_array({x.shape}, {base64.b85encode(x.astype('<f4').tobytes()).decode()!r})"

        tail = EXPORT.format(
            layers="".join(f"\n    ({literal(w)}, {literal(b)})," for w, b in self._layers),
            options=self._options,
            policy=self,
            shift=literal(self.shift),
            scale=literal(self.scale),
        )
        files.write_bytes(Path(path), (inspect.getsource(numpy_policy) + tail).encode())
