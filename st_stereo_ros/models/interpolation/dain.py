"""`dain`: Depth-Aware Video Frame Interpolation (Bao et al., CVPR 2019) at its published size."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers
from st_stereo_ros.models.interpolation.frames import Frame, Interpolator
from st_stereo_ros.models.interpolation.hourglass import depth_network
from st_stereo_ros.models.interpolation.projection import project_flow
from st_stereo_ros.models.interpolation.pwc import PwcNet
from st_stereo_ros.models.interpolation.warping import adaptive_warp, bilinear_warp


class Pair(NamedTuple):
    """What does not depend on time. The first frames lie ahead of the second on the batch axis."""

    images: Tensor  # 2Bx3xHxW in 0..1.
    flow: Tensor  # 2Bx2xHxW, pixels to the other frame.
    log_depth: Tensor
    nearness: Tensor  # The inverse of depth, which weights the projection.
    kernels: Tensor  # 2Bx16xHxW.
    context: Tensor  # 2Bx196xHxW.


class _Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.conv2(self.conv1(features).relu())).relu()


class _Context(nn.ModuleList):
    def __init__(self) -> None:
        entry = nn.Sequential(nn.Conv2d(3, 64, 7, padding=3, bias=False), nn.ReLU())
        super().__init__([entry, _Residual(64, 4), _Residual(64, 8)])

    def forward(self, images: Tensor) -> Tensor:
        maps = [images]
        for block in self:
            maps.append(block(maps[-1]))
        return torch.cat(maps, 1)


class _Kernels(nn.Module):
    """A U-Net over both frames, with a head for each frame's 4x4 kernels."""

    def __init__(self) -> None:
        super().__init__()
        widths = (16, 32, 64, 128, 256, 512)
        pairs = itertools.pairwise((6, *widths, *widths[::-1]))
        self.trunk = nn.ModuleList(itertools.starmap(layers.conv, pairs))
        self.heads = nn.ModuleList(
            nn.Sequential(layers.conv(16, 16), nn.ReLU(), layers.conv(16, 16)) for _ in range(2)
        )

    def forward(self, features: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for index, layer in enumerate(self.trunk):
            if index > 6:
                features = layers.enlarge(features) + skips.pop()
            features = layer(features).relu()
            if 0 < index < 6:
                skips.append(features)
                features = functional.max_pool2d(features, 2)
        return torch.cat([head(features) for head in self.heads]).float()


class Dain(Interpolator):
    """The published model, called as `DainLive` is."""

    MULTIPLE = 64

    def __init__(self, *, hard: bool = False, adaptive: bool = True) -> None:
        """`hard` and `adaptive` choose the projection and the warping."""
        super().__init__()
        self.hard, self.adaptive = hard, adaptive
        self.flow = PwcNet()
        self.depth = depth_network()
        self.kernels = _Kernels()
        self.context = _Context()
        self.synthesis = nn.Sequential(
            nn.Sequential(nn.Conv2d(437, 128, 7, padding=3), nn.ReLU()),
            *(_Residual(128) for _ in range(3)),
            nn.Sequential(layers.conv(128, 3)),
        )
        layers.initialise(self)
        # It starts as a plain blend: little flow, bilinear kernels and little residual.
        heads = ('kernels.heads.0.2', 'kernels.heads.1.2')
        for name in (*heads, 'flow.decoders.4.predict', 'flow.refine.6', 'synthesis.4.0'):
            self.get_parameter(f'{name}.weight').data.mul_(0.02)
        for name in heads:
            self.get_parameter(f'{name}.bias').data.view(4, 4)[1:3, 1:3] = 1

    def prepare(
        self,
        first: Tensor,
        second: Tensor,
        disparities: tuple[Tensor, Tensor] | None = None,
        accurate: bool = True,
    ) -> Pair:
        """Do the work that does not depend on time. There is one quality, whatever `accurate`."""
        images = torch.cat([first, second]).float() / 255
        log_depth = self.depth(images).float()
        nearness = 1e-6 + (-log_depth).exp()
        if disparities is not None:
            nearness = _measured(nearness, torch.cat(disparities))
        kernels = self.kernels(torch.cat(images.chunk(2), 1))
        context = torch.cat([self.context(images), log_depth.detach()], 1)
        return Pair(images, self.flow(images), log_depth, nearness, kernels, context)

    def render(self, pair: Pair, time: Tensor) -> Frame:
        """Make the frame at a float32 Bx1x1x1 time in 0..1."""
        elapsed = torch.cat([time, 1 - time])
        flows = project_flow(
            pair.flow, pair.nearness, elapsed, hard=self.hard, fill=not self.training
        )
        warped = self._warp(pair.images, flows, pair.kernels).chunk(2)
        context = self._warp(pair.context, flows.detach(), pair.kernels.detach())
        blend = torch.lerp(warped[0], warped[1], time)
        cues = [blend, *warped, *flows.chunk(2), *pair.kernels.chunk(2), *context.chunk(2)]
        image = blend + self.synthesis(torch.cat(cues, 1))
        return Frame(255 * image, flows, time.expand_as(image[:, :1]))

    def _warp(self, maps: Tensor, flows: Tensor, kernels: Tensor) -> Tensor:
        return adaptive_warp(maps, flows, kernels) if self.adaptive else bilinear_warp(maps, flows)


def _measured(nearness: Tensor, disparity: Tensor) -> Tensor:
    """Use disparity where it is positive and finite, at the scale that the estimate has there."""
    known = (disparity > 0) & (disparity < torch.inf)
    estimated, measured = (
        torch.where(known, maps, 0).sum((2, 3), keepdim=True) for maps in (nearness, disparity)
    )
    return torch.where(known, disparity * estimated / (measured + 1e-12), nearness)
