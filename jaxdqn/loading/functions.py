"""A user's function or pair of functions, with the keyword-only numbers that `--param` sets."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any

import jax

from jaxdqn.errors import InputError
from jaxdqn.loading.user_code import blame, pointing_at
from jaxdqn.settings.config import Hyper


def keywords(function: Any) -> dict[str, bool]:
    """The keyword-only numbers of `function`, and whether each must be given."""
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        x.name: x.default is x.empty
        for x in arguments
        if x.kind is x.KEYWORD_ONLY
        and (x.default is x.empty or isinstance(x.default, numbers.Real))
        and not isinstance(x.default, bool)
    }


def has_memory(code: Any) -> bool:
    return hasattr(code, "init") or hasattr(code, "apply")


def members(what: str, code: Any) -> list[Any]:
    """The functions that `code` is made of: itself, or its `init` and `apply`."""
    if not has_memory(code):
        return [code]
    for name in ("init", "apply"):
        if not callable(getattr(code, name, None)):
            raise InputError(
                f"{what} has a memory, and so needs both init and apply; it lacks {name}."
            )
    apply = code.apply
    if inspect.isclass(code) and "self" in inspect.signature(apply).parameters:
        with blame(f"Making {what}"):
            code = code()
    return [code.init, code.apply]


class Bound:
    """`function(*args)`, called as `bound(*args, hyper)`."""

    def __init__(self, what: str, function: Callable[..., Any], usage: str) -> None:
        if inspect.ismodule(function):
            raise InputError(f"{what} is a whole file; add :name, of a function in it. {usage}")
        if not callable(function):
            raise InputError(f"{what} is not a function. {usage}")
        self.what, self.function, self.usage = what, function, usage
        self.keywords = keywords(function)

    def __call__(self, *args: Any) -> Any:
        *own, hyper = args
        return self.function(*own, **{k: hyper.param[k] for k in self.keywords if k in hyper.param})

    def shapes(self, hyper: Hyper, *args: Any, use: Callable[[Any], Any] = lambda x: x) -> Any:
        """Those of `use(result)`. Any failure becomes an InputError that names the user's line."""
        for name, needed in self.keywords.items():
            if needed and name not in hyper.param:
                raise InputError(
                    f"{self.what} needs a value for {name}: give --param {name}=NUMBER."
                )

        def call(hyper: Hyper, traced: list[Any]) -> Any:
            filled = [x if y is None else y for x, y in zip(args, traced, strict=True)]
            return use(self(*filled, hyper))

        # Shapes stand for arrays; anything else, such as an env's Params, is passed as it is.
        traced = [x if _is_shapes(x) else None for x in args]
        given = [name for name in self.keywords if name in hyper.param]
        with pointing_at(self.function), blame(self.what, self.usage, given):
            return jax.eval_shape(call, hyper, traced)


def _is_shapes(tree: Any) -> bool:
    return any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves(tree))
