"""When a run's environments act at random, and for how long they hold such an action."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.settings.config import Hyper, Static

# The ladder: its environments take these longest holds in turn, and end with shares of random steps
# that fall from the first floor to the last. Whatever a task needs, some of them supply it.
HOLDS = (1, 1, 8, 32)
FLOORS = (0.3, 0.0005)


def epsilon(s: Static, progress: jax.Array, hyper: Hyper) -> jax.Array:
    """[..., envs or 1], when the share `progress` of the run is done."""
    end = (
        np.geomspace(*FLOORS, s.num_envs, dtype=np.float32)
        if s.explore == "ladder"
        else hyper.eps_end
    )
    decayed = jnp.where(progress < hyper.eps_fraction, progress / hyper.eps_fraction, 1)[..., None]
    return hyper.eps_start + decayed * (end - hyper.eps_start)


def chances(s: Static, progress: jax.Array, hyper: Hyper) -> tuple[jax.Array, jax.Array]:
    """The chance that a free step starts a random action, and the longest hold of one.

    On the ladder ε is the share of random steps, held ones included.
    """
    eps = epsilon(s, progress, hyper)
    if s.explore != "ladder":
        return eps, hyper.hold
    longest = np.resize(np.array(HOLDS, np.float32), s.num_envs)
    return eps / (eps + (1 + longest) / 2 * (1 - eps)), jnp.asarray(longest)
