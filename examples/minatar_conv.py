"""A network of your own: a small convolutional one on MinAtar's Breakout.

python examples/minatar_conv.py
python -m jaxdqn.sweep --env Breakout-MinAtar --network examples/minatar_conv.py:Conv
"""

from typing import Any

import jax
from flax import linen as nn

import jaxdqn


class Conv(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        """[batch, 10, 10, channels] -> [batch, outputs]."""
        x = nn.relu(nn.Conv(8, (3, 3), padding="VALID")(obs))
        x = nn.relu(nn.Dense(64)(x.reshape(len(x), -1)))
        return nn.Dense(self.outputs)(x)


def main(**settings: Any) -> jaxdqn.Results:
    study = jaxdqn.Config(
        env="Breakout-MinAtar", network=Conv, lr=1e-3, batch_size=32, hold=1, seeds=2
    )
    return jaxdqn.run(study, **settings)


if __name__ == "__main__":
    main()
