"""The user's network, a module of flax.linen or flax.nnx, as two pure functions."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from jaxdqn.agent.network import Module
from jaxdqn.errors import InputError
from jaxdqn.loading.conformance import described
from jaxdqn.loading.user_code import blame

# Arguments and fields that set a module's mode, and their value while it learns.
MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}


def _make(maker: Callable[..., Any], outputs: int, **given: Any) -> Any:
    """Give `outputs` to the argument of that name, or else to a first one that has no default."""
    arguments = inspect.signature(maker.__init__ if _is_nnx(maker) else maker).parameters  # type: ignore[misc]
    if named := [name for name in ("outputs", "num_actions") if name in arguments]:
        return maker(**{named[0]: outputs}, **given)
    first = next((x for name, x in arguments.items() if name not in ("self", *given)), None)
    return maker(outputs, **given) if first and first.default is first.empty else maker(**given)


def _is_nnx(thing: Any) -> bool:
    bases = (thing if inspect.isclass(thing) else type(thing)).__mro__
    return any(base.__module__.startswith("flax.nnx") for base in bases)


def _mode(names: Any, learning: bool) -> dict[str, Any]:
    return {name: value == learning for name, value in MODES.items() if name in names}


def _linen(what: str, module: nn.Module, shape: tuple[int, ...]) -> Module:
    arguments = inspect.signature(module.__call__).parameters

    def call(learning: bool) -> tuple[nn.Module, dict[str, Any]]:
        return module.clone(**_mode(vars(module), learning)), _mode(arguments, learning)

    def init(key: jax.Array) -> Any:
        own, mode = call(False)
        variables = own.init(key, jnp.zeros((1, *shape), jnp.float32), **mode)
        if others := sorted(set(variables) - {"params"}):
            raise InputError(_only_weights(what, others[0]))
        return variables

    def watch(method: Callable, args: Any, options: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, nn.Dropout) and layer.rate and context.method_name == "__call__":
            asked = options.get("deterministic", args[1] if len(args) > 1 else None)
            if layer.deterministic if asked is None else asked:
                raise InputError(
                    f"{what} has a Dropout that stays off while it learns. Give __call__ an "
                    "argument `train`, and pass deterministic=not train."
                )
        return method(*args, **options)

    def apply(variables: Any, x: jax.Array, key: jax.Array | None) -> jax.Array:
        own, mode = call(key is not None)
        if key is None:
            return own.apply(variables, x, **mode)  # type: ignore[return-value]
        with nn.intercept_methods(watch):
            return own.apply(variables, x, rngs={"dropout": key}, **mode)  # type: ignore[return-value]

    return Module(init, apply)


def _nnx(what: str, maker: Callable[..., Any], outputs: int) -> Module:
    from flax import nnx

    def build(key: jax.Array) -> Any:
        made = _make(maker, outputs, rngs=nnx.Rngs(key))
        others = nnx.state(made, nnx.Not((nnx.Param, nnx.RngState)))
        if paths := [path for path, _ in nnx.to_flat_state(others)]:
            raise InputError(_only_weights(what, ".".join(map(str, paths[0]))))
        return made

    def apply(weights: Any, x: jax.Array, key: jax.Array | None) -> jax.Array:
        # Built anew for the streams of its dropout. The weights that this draws are never computed.
        made = build(jax.random.key(0) if key is None else key)
        nnx.update(made, weights)
        (made.eval if key is None else made.train)()
        return made(x, **_mode(inspect.signature(made.__call__).parameters, key is not None))

    return Module(lambda key: nnx.to_pure_dict(nnx.state(build(key), nnx.Param)), apply)


def _only_weights(what: str, found: str) -> str:
    return (
        f"{what} has the variable {found} besides its weights, which training would not update. "
        "For BatchNorm's batch_stats, use LayerNorm."
    )


def checked(name: str, given: Any, shape: tuple[int, ...], outputs: int) -> Module:
    """`given` is a linen module, or a class or function that makes a module of `outputs`."""
    what = f"--network {name}"
    usage = f"It is given batches of observations of shape {shape}."
    with blame(what):
        is_maker = inspect.isclass(given) or inspect.isroutine(given)
        maker = given.__init__ if is_maker and _is_nnx(given) else given
        if is_maker and "rngs" in inspect.signature(maker).parameters:
            module = _nnx(what, given, outputs)
        elif isinstance(made := _make(given, outputs) if is_maker else given, nn.Module):
            module = _linen(what, made, shape)
        elif _is_nnx(made):
            raise InputError(
                f"{what} would give every seed the same weights. Pass its class, or a function, "
                "with an argument `rngs`."
            )
        else:
            raise InputError(
                f"{what} must be a Flax module, or make one from the number of outputs."
            )

    def both(key: jax.Array) -> Any:
        weights, x = module.init(key), jnp.zeros((2, *shape), jnp.float32)
        return weights, module.apply(weights, x, None), module.apply(weights, x, key)

    with blame(what, usage):
        weights, *outs = jax.eval_shape(lambda: both(jax.random.key(0)))
    if not jax.tree.leaves(weights):
        raise InputError(f"{what} has no weights to learn.")
    for out in outs:
        if getattr(out, "shape", None) != (2, outputs):
            raise InputError(
                f"{what} must map a batch of 2 observations to shape (2, {outputs}), "
                f"not {described(out)}."
            )
    return module
