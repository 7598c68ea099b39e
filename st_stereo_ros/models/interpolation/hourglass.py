"""The MegaDepth hourglass (Li and Snavely, CVPR 2018), the depth network of `dain`.

Its nesting is that of the published checkpoint, whose keys are positions.
"""

import torch
from torch import Tensor, nn

_SMALL, _LARGE = (3, 5, 7), (3, 7, 11)
_BLOCKS = {  # Input width, inner width, each branch's output width, kernel sizes.
    'A': (128, 64, 16, _LARGE),
    'B': (128, 32, 32, _SMALL),
    'C': (128, 64, 32, _LARGE),
    'D': (128, 32, 64, _SMALL),
    'E': (256, 32, 64, _SMALL),
    'F': (256, 64, 64, _LARGE),
    'G': (256, 32, 32, _SMALL),
    'H': (128, 64, 32, _SMALL),
    'I': (128, 32, 16, _LARGE),
}
_HOURGLASSES = {  # The two paths that each one sums.
    '4': ('max B B 3 H I up', 'A'),
    '3': ('max B D 2 E G up', 'B C'),
    '2': ('E F', 'mean E E 1 E F up'),
    '1': ('E E', 'mean E E E up'),
}


class _Joined(nn.ModuleList):
    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self], 1)


class _Summed(nn.ModuleList):
    def forward(self, features: Tensor) -> Tensor:
        return self[0](features) + self[1](features)


def _unit(inputs: int, outputs: int, size: int, *, affine: bool = False) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    return [convolution, nn.BatchNorm2d(outputs, affine=affine), nn.ReLU()]


def _part(name: str) -> nn.Module:
    if name in _HOURGLASSES:
        paths = (nn.Sequential(*map(_part, path.split())) for path in _HOURGLASSES[name])
        return nn.Sequential(_Summed(paths))
    if name in _BLOCKS:
        inputs, inner, outputs, sizes = _BLOCKS[name]
        wide = (_unit(inputs, inner, 1) + _unit(inner, outputs, size) for size in sizes)
        return _Joined(nn.Sequential(*branch) for branch in (_unit(inputs, outputs, 1), *wide))
    resizing = {'max': nn.MaxPool2d(2), 'mean': nn.AvgPool2d(2), 'up': nn.Upsample(scale_factor=2)}
    return resizing[name]


def depth_network() -> nn.Sequential:
    """Return a network from Bx3xHxW images to the Bx1xHxW logarithm of relative depth."""
    return nn.Sequential(
        *_unit(3, 128, 7, affine=True), _part('4'), nn.Conv2d(64, 1, 3, padding=1)
    )
