"""LEAStereo's searched cells, and the two networks that are chains of them.

Level 0 is a third of the image's size, and each further level halves that.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURES = 32
STRIDE = 3
PATH = (1, 1, 2, 2, 1, 2, 2, 2, 1, 1, 0, 1)  # The level of each matching cell.
SKIPS = {4: 1, 8: 4}  # The output of each key's cell is merged with that of the earlier cell.
_FEATURE_PATH = (1, 0, 1, 0, 0, 0)
_REACH = 6.0


def resize(maps: Tensor, size: Sequence[int] | None) -> Tensor:
    """Resize BxCxHxW maps or BxCxDxHxW volumes linearly, corner on corner."""
    if size is None or tuple(size) == maps.shape[2:]:
        return maps
    mode = 'bilinear' if maps.ndim == 4 else 'trilinear'
    with torch.autocast(maps.device.type, enabled=False):  # It would widen them to float32.
        return functional.interpolate(maps, size, mode=mode, align_corners=True)


class Unit(nn.Module):
    """A convolution over two or three axes, batch normalisation and ReLU."""

    def __init__(self, axes: int, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        conv, norm = (nn.Conv2d, nn.BatchNorm2d) if axes == 2 else (nn.Conv3d, nn.BatchNorm3d)
        self.conv = conv(inputs, outputs, size, stride, size // 2, bias=False)
        self.bn = norm(outputs)

    def forward(self, maps: Tensor, size: Sequence[int] | None = None) -> Tensor:
        """Apply the unit; one with a 1x1 kernel can resize its input to `size`.

        Resizing commutes with such a kernel, and is cheaper after it, on fewer channels.
        """
        return self.activate(resize(self.conv(maps), size))

    def activate(self, convolved: Tensor) -> Tensor:
        """Finish the unit for a convolution that was computed elsewhere."""
        return self.bn(convolved).relu_()


class Cell(nn.Module):
    """Combines the two outputs before it. Feature cells have two axes, matching cells three."""

    def __init__(self, axes: int, older: int, newer: int, level: int) -> None:
        super().__init__()
        width = 8 << level
        self.level, self.outputs, self._matching = level, 4 * width, axes == 3
        self.older, self.newer = Unit(axes, older, width, 1), Unit(axes, newer, width, 1)
        self.ops = nn.ModuleList(
            nn.Identity() if index == 1 and axes == 2 else Unit(axes, width, width, 3)
            for index in range(6)
        )

    def forward(self, older: Tensor, newer: Tensor, full_size: Sequence[int]) -> Tensor:
        """Take outputs of any level, and return this cell's; `full_size` is that of level 0."""
        size = [side >> self.level for side in full_size]
        older, newer, ops = self.older(older, size), self.newer(newer, size), self.ops
        first = ops[0](older) + ops[1](newer)
        second = ops[2](newer) + ops[3](first)
        third = ops[4](newer if self._matching else older) + ops[5](second)
        return torch.cat([newer, first, second, third], 1)


def _chain(axes: int, width: int, path: Sequence[int]) -> nn.ModuleList:
    cells, older, newer = nn.ModuleList(), width, width
    for level in path:
        cells.append(cell := Cell(axes, older, newer, level))
        older, newer = newer, cell.outputs
    return cells


class FeatureNet(nn.Module):
    """Describes images at a third of their size."""

    def __init__(self) -> None:
        super().__init__()
        self.stem0 = Unit(2, 3, 16, 3)
        self.stem1 = Unit(2, 16, FEATURES, 3, STRIDE)
        self.stem2 = Unit(2, FEATURES, FEATURES, 3)
        self.cells = _chain(2, FEATURES, _FEATURE_PATH)
        self.head = nn.Conv2d(FEATURES, FEATURES, 1, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        """Turn standardised Bx3xHxW images into Bx32x(H/3)x(W/3) features."""
        older = self.stem1(self.stem0(images))
        newer, size = self.stem2(older), older.shape[2:]
        for cell in self.cells:
            older, newer = newer, cell(older, newer, size)
        return self.head(newer)


class MatchingNet(nn.Module):
    """Turns a volume of features into costs. Its path must end at level 1.

    Attributes:
        reach: How far from the likeliest disparity, in pixels, these weights' costs are averaged.
    """

    reach: Tensor

    def __init__(
        self,
        inputs: int = 2 * FEATURES,
        width: int = FEATURES,
        *,
        outputs: int = 1,
        path: Sequence[int] = PATH,
        skips: Mapping[int, int] = SKIPS,
    ) -> None:
        super().__init__()
        self.stem0, self.stem1 = Unit(3, inputs, width, 3), Unit(3, width, width, 3)
        self.cells = _chain(3, width, path)
        self.skips = nn.ModuleDict({str(index): Unit(3, 128, 64, 3) for index in skips})
        self.narrow = Unit(3, 64, 32, 1)
        self.head = nn.Conv3d(32, outputs, 3, padding=1, bias=False)
        self.register_buffer('reach', torch.tensor(_REACH))
        self._sources = dict(skips)

    def forward(self, convolved: Tensor) -> Tensor:
        """Return BxKxDxHxW costs from a volume that has been through `stem0.conv` already."""
        older = self.stem0.activate(convolved)
        newer, size, kept = self.stem1(older), older.shape[2:], {}
        for index, cell in enumerate(self.cells):
            older, newer = newer, cell(older, newer, size)
            if index in self._sources.values():
                kept[index] = newer
            if index in self._sources:
                newer = self.skips[str(index)](torch.cat([kept[self._sources[index]], newer], 1))
        return self.head(resize(self.narrow(newer), size))
