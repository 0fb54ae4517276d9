"""Shaping functions that presets name, written as a user would write their own."""

from typing import Any


def speed_potential(transition: Any, params: Any) -> Any:
    """The MountainCar article's potential: a fixed 0.99, and not zeroed at the goal."""
    return 0.99 * abs(transition.next_state.velocity) - abs(transition.state.velocity)
