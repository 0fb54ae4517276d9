"""Control tasks as pure JAX functions.

`step` neither resets nor counts time: the caller ends an episode after `params.max_steps`.
"""

from . import mountain_car, pendulum

__all__ = ["mountain_car", "pendulum"]
