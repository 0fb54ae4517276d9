"""A batch's state to the named arrays of a checkpoint, and back onto its device."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxdqn.store.checkpoints import Checkpoints, Piece


def _is_key(x: Any) -> bool:
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def named(state: Any) -> dict[str, Any]:
    """Each array by its path, such as `.agent.learner.params`, and a random key as its words."""
    return {
        jax.tree_util.keystr(path): jax.random.key_data(x) if _is_key(x) else x
        for path, x in jax.tree.leaves_with_path(state)
    }


def _unnamed(arrays: dict[str, Any], like: Any) -> Any:
    ordered = jax.tree.map_with_path(lambda path, _: arrays[jax.tree_util.keystr(path)], like)

    def one(x: Any, was: Any) -> Any:
        if not _is_key(was):
            return x
        return jax.random.wrap_key_data(x, impl=jax.random.key_impl(jnp.zeros((), was.dtype)))

    return jax.tree.map(one, ordered, like)


_write = jax.jit(jax.lax.dynamic_update_slice, donate_argnums=0)


def _fill(device: Any, like: Any, pieces: Iterable[Piece]) -> jax.Array:
    """In place, so that a replay buffer is never held twice."""
    with jax.default_device(device):
        array = jnp.zeros(like.shape, like.dtype)
        for start, piece in pieces:
            array = _write(array, piece, start).block_until_ready()
    return array


def restored(checkpoints: Checkpoints, runs: list[int], one: Any, device: Any) -> Any:
    """The state of `runs`, each shaped as `one`; None if it has no sound checkpoint."""
    if runs[0] not in checkpoints.latest:
        return None
    like = {
        name: jax.ShapeDtypeStruct((len(runs), *x.shape), x.dtype)
        for name, x in jax.eval_shape(named, one).items()
    }
    saved = checkpoints.restore(runs, like, partial(_fill, device))
    if not saved:
        return None
    own = {
        name: jax.device_put(x, device, may_alias=isinstance(x, jax.Array))
        for name, x in saved.items()
    }
    return _unnamed(own, one)
