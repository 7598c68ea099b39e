"""What every interpolation model offers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn


class Frame(NamedTuple):
    """A frame between two others, and where its pixels came from."""

    image: Tensor  # Bx3xHxW RGB in about 0..255; round and clip it for display.
    flows: Tensor  # 2Bx2xHxW pixels: to the first frames, then to the second frames.
    share: Tensor  # Bx1xHxW: the second frame's weight in the blend, 0..1.
    motions: tuple[Tensor, ...] = ()  # The coarser estimates, for training.


class Interpolator(nn.Module):
    """A model that prepares a pair of frames once, and renders it at any time."""

    MULTIPLE: int  # Image sides must be multiples of this.
    prepare: Callable[..., Any]
    render: Callable[..., Frame]

    def forward(
        self, first: Tensor, second: Tensor, time: Tensor, *options: Any, **named: Any
    ) -> Frame:
        """Return one frame between two. The options are those of `prepare`."""
        return self.render(self.prepare(first, second, *options, **named), time)
