"""The built-in optimisers, written as a user would write their own. All are elementwise."""

from collections.abc import Callable

import jax
import optax


def adam(learning_rate: jax.Array) -> optax.GradientTransformation:
    return optax.adam(learning_rate)


def adamw(learning_rate: jax.Array, *, weight_decay: float = 0.01) -> optax.GradientTransformation:
    return optax.adamw(learning_rate, weight_decay=weight_decay)


def rmsprop(learning_rate: jax.Array, *, decay: float = 0.99) -> optax.GradientTransformation:
    return optax.rmsprop(learning_rate, decay, eps=1e-8, eps_in_sqrt=False)


OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": adam,
    "adamw": adamw,
    "rmsprop": rmsprop,
}
