"""The trainer's pure functions inside your own `jit`, over coefficients × seeds.

python examples/own_vmap.py
"""

from typing import Any

import jax
import jax.numpy as jnp

import jaxdqn


def main(seeds: int = 4, **settings: Any) -> jax.Array:
    """Learning curves, [coefficients, seeds, evaluations]."""
    trainer = jaxdqn.make_trainer(env="mountain_car", shaping="bonus", **settings)

    def curve(coef: jax.Array, seed: jax.Array) -> jax.Array:
        hyper = trainer.hyper._replace(coef=coef)
        state = trainer.init(jax.random.key(seed), hyper)
        _, metrics = jax.lax.scan(
            lambda s, _: trainer.train(s, hyper), state, length=trainer.chunks
        )
        return metrics["return"]

    grid = jax.jit(jax.vmap(jax.vmap(curve, (None, 0)), (0, None)))
    return grid(jnp.array([0.0, 10.0, 100.0]), jnp.arange(seeds))


if __name__ == "__main__":
    print("mean return for bonus 0, 10 and 100:", main().mean(axis=(1, 2)))
