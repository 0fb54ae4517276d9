"""The built-in networks' sizes, which training and loaded policies must agree on."""

from typing import NamedTuple

BUILT_IN_NETWORKS = ("mlp", "conv")
CHANNELS = 16
MAX_SIDE = 10  # of the convolution's output


class Conv(NamedTuple):
    """One convolution. Its stride grows with the picture, so that the next layer does not."""

    size: int
    stride: int
    rows: int  # of its output
    columns: int

    @classmethod
    def of(cls, height: int, width: int) -> "Conv":
        stride = -(-max(height, width) // MAX_SIDE)
        size = min(max(3, 2 * stride), height, width)
        stride = min(stride, size)
        return cls(size, stride, *(-(-(side - size) // stride) + 1 for side in (height, width)))
