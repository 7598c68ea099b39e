"""PWC-Net (Sun et al., CVPR 2018), the flow network of `dain`."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers
from st_stereo_ros.models.flow import local_correlation

_WIDTHS = (16, 32, 64, 96, 128, 196)  # Level 1, at half size, to level 6.
_GROWTH = (128, 128, 96, 64, 32)
_RADIUS = 4
_UNIT = 20  # Pixels of the image in one unit of the network's flow.


def _unit(inputs: int, outputs: int, **options: int) -> nn.Sequential:
    return nn.Sequential(layers.conv(inputs, outputs, **options), nn.LeakyReLU(0.1))


def _warp_inside(features: Tensor, flow: Tensor) -> Tensor:
    """Warp, leaving zero wherever a sample touches the outside."""
    warped = layers.warp(torch.cat([features, torch.ones_like(features[:, :1])], 1), flow)
    return warped[:, :-1] * (warped[:, -1:] >= 0.9999)


class _Decoder(nn.Module):
    """One level's densely connected convolutions, and the layers that enlarge its results."""

    def __init__(self, inputs: int, *, last: bool) -> None:
        super().__init__()
        *sizes, self.width = itertools.accumulate(_GROWTH, initial=inputs)
        self.dense = nn.ModuleList(map(_unit, sizes, _GROWTH))
        self.predict = layers.conv(self.width, 2)
        self.enlarge_flow = nn.ConvTranspose2d(2, 2, 4, 2, 1)  # Stored but unused if last.
        self.enlarge_features = (
            nn.Identity() if last else nn.ConvTranspose2d(self.width, 2, 4, 2, 1)
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        for layer in self.dense:
            features = torch.cat([layer(features), features], 1)
        return self.predict(features).float(), features


class PwcNet(nn.Module):
    """Estimates flow from 1/64 to 1/4 size with warped cost volumes."""

    def __init__(self) -> None:
        super().__init__()
        self.pyramid = nn.ModuleList(
            nn.Sequential(_unit(inputs, width, stride=2), _unit(width, width), _unit(width, width))
            for inputs, width in itertools.pairwise((3, *_WIDTHS))
        )
        scores = (2 * _RADIUS + 1) ** 2
        sizes = [scores, *(scores + width + 4 for width in _WIDTHS[4:0:-1])]
        decoders = [_Decoder(size, last=index == 4) for index, size in enumerate(sizes)]
        self.decoders = nn.ModuleList(decoders)
        widths = itertools.pairwise((decoders[-1].width, 128, 128, 128, 96, 64, 32))
        dilated = zip(widths, (1, 2, 4, 8, 16, 1), strict=True)
        self.refine = nn.Sequential(
            *(_unit(*pair, dilation=dilation) for pair, dilation in dilated), layers.conv(32, 2)
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return the flow in pixels from each of 2Bx3xHxW images to the one B places away."""
        levels = [images]
        carried: list[Tensor] = []
        for stage in self.pyramid:
            levels.append(stage(levels[-1]))
        for level, decoder in zip(range(6, 1, -1), self.decoders, strict=True):
            here = levels[level]
            there = here.roll(len(here) // 2, 0)
            if carried:
                there = _warp_inside(there, carried[0].float() * (_UNIT / 2**level))
            scores = local_correlation(here, there, _RADIUS) / here.shape[1]
            scores = functional.leaky_relu(scores, 0.1)
            flow, features = decoder(torch.cat([scores, here, *carried], 1) if carried else scores)
            if level > 2:
                carried = [
                    decoder.get_submodule('enlarge_flow')(flow),
                    decoder.get_submodule('enlarge_features')(features),
                ]
        return layers.enlarge(_UNIT * (flow + self.refine(features)), 4)
