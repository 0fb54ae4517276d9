"""An env's Params, and the values that `--env-param` gives them."""

import dataclasses
import inspect
from typing import Any

import jax
import numpy as np

from jaxdqn.agent.task import with_values
from jaxdqn.errors import InputError, unknown


def kinds_of(params: Any) -> dict[str, Any]:
    """The fields of `params` that hold one number or truth value, with their declared types."""
    if dataclasses.is_dataclass(params):
        names = [field.name for field in dataclasses.fields(params)]
    else:
        names = list(getattr(params, "_fields", ()))
    hints = {
        k: x for c in type(params).__mro__[::-1] for k, x in inspect.get_annotations(c).items()
    }
    kinds = {}
    for name in names:
        value = getattr(params, name)
        if isinstance(value, int | float | np.number | jax.Array) and np.ndim(value) == 0:
            real = hints.get(name) in (float, "float") or np.asarray(value).dtype.kind == "f"
            kind = float if real else bool if np.asarray(value).dtype == bool else int
            kinds[name] = int if name.startswith("max_steps") else kind
    return kinds


def changed(name: str, params: Any, values: dict[str, Any]) -> Any:
    kinds = kinds_of(params)
    for key, value in values.items():
        if key not in kinds:
            raise unknown(f"--env-param of {name}:", key, kinds)
        if kinds[key](value) != value or isinstance(value, bool) != (kinds[key] is bool):
            wanted = {int: "a whole number", bool: "true or false", float: "a number"}[kinds[key]]
            raise InputError(f"--env-param {key} must be {wanted}, not {value!r}.")
    return with_values(params, {key: kinds[key](value) for key, value in values.items()})
