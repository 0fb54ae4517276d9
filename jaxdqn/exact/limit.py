"""The coefficient at which a shaping starts to change the optimum."""

import math
from collections.abc import Callable
from functools import cache

from jaxdqn.exact.findings import Finding

STRIDE = 8
REACH = 14  # strides either way from the first coefficient: a factor of 4 × 10¹²


def find_limit(
    find: Callable[[float], Finding], first: float, within: float
) -> tuple[float, float]:
    """The largest coefficient shown to preserve the optimum, and the smallest shown to change it.

    Both have the sign of `first`, and are found to a share `within`. The second is NaN if no change
    was found. Halving works since the coefficients at which a policy is optimal form an interval.
    """
    find = cache(find)

    def turn(past: Callable[[Finding], bool], start: float) -> tuple[float, float]:
        low = high = start
        for _ in range(REACH):
            if not past(find(low)):
                break
            low, high = low / STRIDE, low
        for _ in range(REACH):
            if past(find(high)):
                break
            low, high = high, high * STRIDE
        if past(find(low)):
            return 0.0, 0.0
        if not past(find(high)):
            return high, math.nan
        while high / low > 1 + within:
            middle = low * math.sqrt(high / low)
            low, high = (low, middle) if past(find(middle)) else (middle, high)
        return low, high

    below, limit = turn(lambda found: found.changes, first)
    safe = below if find(below).preserves else turn(lambda found: not found.preserves, below)[0]
    return safe, limit
