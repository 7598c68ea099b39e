"""The single-pair stages of `sts-live` at `fast`, and the parts that `deep` shares.

Disparities are in pixels of the input image at every resolution, and always float32. No layer has
a weight per disparity, so one set of weights serves any range.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from st_stereo_ros.models import layers
from st_stereo_ros.models.matching import FIRST_DISPARITY, LEVEL_STEP, LEVELS_PER_BIN

FEATURES = 16
HIDDEN = 24
HYPOTHESES = 4
LOGITS = -30, 75  # Their exponentials are normal float32 numbers, even times a disparity.
SUREST = 0.99999  # It leaves room for rounding, so that a mix of confidences never exceeds one.
# Between cells this close in disparity (px plus a share) and in confidence, the upsampler does no
# better than bilinear interpolation.
SMOOTH_STEP, SMOOTH_SHARE, SMOOTH_CONFIDENCE = 1.0, 0.04, 0.15
SEARCH_RADIUS = 2
BIN_WIDTH = LEVEL_STEP * LEVELS_PER_BIN
FIRST_BIN = FIRST_DISPARITY + LEVEL_STEP * (LEVELS_PER_BIN - 1) / 2


def _filter_grey(image: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Convolve a one-channel image with kernels whose size is a multiple of the stride."""
    if not weight.requires_grad:
        return functional.conv2d(image, weight, None, stride)
    # The same sums with blocks of pixels as channels, where gradients are five times cheaper.
    blocks = layers.channels_last(functional.pixel_unshuffle(image, stride))
    return functional.conv2d(blocks, functional.pixel_unshuffle(weight, stride))


class DetailFilter(nn.Conv2d):
    """Zero-sum filters with a saturating response: a learned census transform.

    They ignore brightness and most of contrast, which differ between cameras.
    """

    def __init__(self, outputs: int, size: int, stride: int, margin: int) -> None:
        super().__init__(1, outputs, size, stride, bias=False)
        self.margin = margin

    def filters(self) -> Tensor:
        """Return the weights as they are applied."""
        return (self.weight - self.weight.mean((2, 3), keepdim=True)) / 12

    def forward(self, image: Tensor) -> Tensor:
        """Filter a Bx1xHxW grey image with values in 0..255."""
        image = functional.pad(image.float(), (self.margin,) * 4, mode='replicate')
        weight = self.filters()
        # Half precision would lose faint texture on a bright surface.
        with torch.autocast(image.device.type, enabled=False):
            return layers.squash(_filter_grey(image, weight, self.stride[0]), 1)


class Encoder(nn.Module):
    """Describes both views at 1/4 size, the right one at every second column of pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = DetailFilter(8, 6, 2, 2)
        self.patch = nn.Conv2d(8, FEATURES, 4, 2, 1)
        self.describe = layers.conv(FEATURES, FEATURES)
        self.tone = nn.Conv2d(1, 8, 4, 4, bias=False)
        self.context = nn.Conv2d(FEATURES + 8, HIDDEN, 1)

    def forward(self, left: Tensor, right: Tensor | None = None) -> Tensor | tuple[Tensor, ...]:
        """Return both views' descriptors, channels last, and the left view's context.

        The context guides every later stage. Without a right view, it alone is returned.
        """
        patches = self._patches(left, 1)
        tone = _filter_grey(left.float() / 128 - 1, self.tone.weight, 4).relu()
        context = layers.channels_last(self.context(torch.cat([patches, tone], 1)))
        if right is None:
            return context
        return self._describe(patches, 1), self._describe(self._patches(right, 2), 2), context

    def _patches(self, image: Tensor, density: int) -> Tensor:
        layer, stride = self.patch, (2, 2 // density)
        return functional.conv2d(2 * self.stem(image), layer.weight, layer.bias, stride, 1).relu()

    def _describe(self, patches: Tensor, density: int) -> Tensor:
        layer, spread = self.describe, (1, density)
        descriptors = functional.conv2d(patches, layer.weight, layer.bias, 1, spread, spread)
        return descriptors.permute(0, 2, 3, 1)


class Aggregator(nn.Module):
    """Turns the pooled volume into disparity hypotheses, with a 3D hourglass."""

    def __init__(self) -> None:
        super().__init__()
        self.context8 = layers.conv(HIDDEN, 16, stride=2)
        self.context16 = layers.conv(16, 32, stride=2)
        self.guide8 = nn.Conv2d(16, 8, 1)
        self.guide16 = layers.conv(32, 16)
        self.enter = nn.Conv3d(LEVELS_PER_BIN, 8, (1, 3, 3), padding=(0, 1, 1))
        self.down16 = nn.Conv3d(8, 16, 3, 2, 1)
        self.mix16 = nn.Conv3d(16, 16, 3, padding=1)
        self.down32 = nn.Conv3d(16, 32, 3, 2, 1)
        self.mix32 = nn.ModuleList(nn.Conv3d(32, 32, 3, padding=1) for _ in range(2))
        self.down64 = nn.Conv3d(32, 32, 3, (1, 2, 2), 1)
        self.mix64 = nn.Conv3d(32, 32, 3, padding=1)
        self.up32 = nn.ConvTranspose3d(32, 32, (1, 2, 2), (1, 2, 2))
        self.up16 = nn.ConvTranspose3d(32, 16, 2, 2)
        self.merge16 = nn.Conv3d(16, 16, 3, padding=1)
        self.up8 = nn.ConvTranspose3d(16, 8, 2, 2)
        self.score = nn.Conv3d(8, 1, 1)

    def forward(self, pooled: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        """Aggregate a Bx4xDxHxW volume at 1/8.

        Returns:
            Four hypotheses at 1/4 (the best peak, the nearest and the farthest surface around
            it, the second peak); the two peaks' probabilities at 1/4; BxDxHxW logits.
        """
        context8 = self.context8(context.relu()).relu()
        # The image says which cells' evidence to pass on, alike at every disparity.
        gate8 = 2 * self.guide8(context8).sigmoid()[:, :, None]
        gate16 = 2 * self.guide16(self.context16(context8).relu()).sigmoid()[:, :, None]
        at8 = self.enter(2 * pooled).relu() * gate8
        at16 = self.mix16(self.down16(at8).relu() * gate16).relu()
        at32 = self.down32(at16).relu()
        at32 = (self.mix32[0](at32) + at32).relu()
        wide = self.up32(self.mix64(self.down64(at32).relu()).relu())
        at32 = at32 + wide[..., : at32.shape[3], : at32.shape[4]]
        at32 = (self.mix32[1](at32) + at32).relu()
        at16 = self.merge16((self.up16(at32) + at16).relu()).relu()
        logits = self.score((self.up8(at16) + at8).relu())[:, 0].float()
        best, second, shares = two_peaks(logits.detach().softmax(1))
        others = torch.cat([layers.local_extremes(best, 3), second], 1)
        hypotheses = torch.cat([layers.enlarge(best), layers.enlarge(others, smooth=False)], 1)
        return hypotheses, layers.enlarge(shares), logits


def two_peaks(probability: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the disparities of the two highest peaks in BxDxHxW, and their masses."""
    bins = torch.arange(probability.shape[1], device=probability.device).float().view(1, -1, 1, 1)
    disparities, masses = [], []
    for _ in range(2):
        top = probability.amax(1, keepdim=True)
        centre = ((probability >= top) * bins).amax(1, keepdim=True)
        peak = probability * ((bins - centre).abs() < 1.5)
        masses.append(peak.sum(1, keepdim=True))
        mean_bin = (peak * bins).sum(1, keepdim=True) / (masses[-1] + 1e-12)
        disparities.append(FIRST_BIN + BIN_WIDTH * mean_bin)
        probability = probability - peak
    return disparities[0], disparities[1], torch.cat(masses, 1)


class Refiner(nn.Module):
    """Corrects each hypothesis at 1/4 from its matching scores, and chooses among them."""

    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Conv2d(HYPOTHESES * (2 * SEARCH_RADIUS + 1) + HYPOTHESES + 1, HIDDEN, 1)
        self.mix = nn.ModuleList(layers.conv(HIDDEN, HIDDEN, dilation=d) for d in (1, 3, 1))
        self.head = nn.Conv2d(HIDDEN, 2 * HYPOTHESES + 1, 1)

    def forward(
        self, hypotheses: Tensor, scores: Tensor, shares: Tensor, context: Tensor
    ) -> tuple[Tensor, ...]:
        """Run one refinement step.

        Returns:
            Disparity, its confidence logit, hidden features, and the corrected hypotheses with
            their logits.
        """
        gaps = layers.squash(hypotheses[:, 1:] - hypotheses[:, :1], 5)
        cues = torch.cat([scores, gaps, shares], 1)
        hidden = (self.enter(2 * cues) + context).relu()
        for mix in self.mix:
            hidden = layers.residual(mix, hidden)
        disparity, certainty, corrected, logits = decide(hypotheses, self.head(hidden))
        return disparity, certainty, layers.channels_last(hidden), corrected, logits


def decide(hypotheses: Tensor, output: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Read a refiner's output: disparity, confidence logit, corrected hypotheses, their logits."""
    offsets, logits, certainty = output.float().split(HYPOTHESES, 1)
    corrected = hypotheses + offsets
    return layers.blend_nearest_mode(corrected, logits, 3), certainty, corrected, logits


class Proposer(nn.Module):
    """Makes the next refinement step's hypotheses from the last step's result."""

    def forward(self, disparity: Tensor, hypotheses: Tensor) -> Tensor:
        """Return the result, the extremes around it, and the second coarse peak."""
        return torch.cat([disparity, layers.local_extremes(disparity, 5), hypotheses[:, 3:]], 1)


class Upsampler(nn.Module):
    """Decides how much each pixel takes from each of the four 1/4 cells around it."""

    def __init__(self, width: int = HIDDEN, depth: int = 0) -> None:
        super().__init__()
        self.cells = nn.Conv2d(width, width, 2, padding=1)
        self.pixels = DetailFilter(width, 8, 4, 4)
        self.mix = nn.ModuleList(layers.conv(width, width) for _ in range(depth))
        self.mask = nn.Conv2d(width, 4 * 16, 1)

    def start_bilinear(self) -> None:
        """Set the mask so that training starts from bilinear interpolation."""
        with torch.no_grad():
            self.mask.weight.mul_(0.1)
            assert self.mask.bias is not None
            self.mask.bias.copy_(_bilinear_weights(self.mask.bias).log().flatten())

    def forward(
        self,
        disparity: Tensor,
        certainty: Tensor,
        hidden: Tensor,
        image: Tensor,
        own: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return disparity and confidence as Bx2xHxW cells, and the weights for `ConvexMix`.

        Given the pair's `own` certainty, the weights are bilinear wherever that and disparity are
        smooth, which spares a CPU most of the work. History's doubts thus move no pixel.
        """
        mixed = (self.cells(hidden) + self.pixels(image)).relu()
        for mix in self.mix:
            mixed = layers.residual(mix, mixed)
        mask = self.mask(mixed).float()
        # With the division in `ConvexMix` this is a softmax, in a form that runtimes fuse.
        weights = mask.clamp(*LOGITS).exp().permute(0, 2, 3, 1).unflatten(3, (4, 16))
        cells = torch.cat([disparity.relu(), certainty.sigmoid().clamp(max=SUREST)], 1)
        if own is not None:
            smooth = _smooth_blocks(torch.cat([cells[:, :1], own.sigmoid()], 1).detach())
            weights = torch.where(smooth, _bilinear_weights(cells), weights)
        return cells, weights


def _bilinear_weights(like: Tensor) -> Tensor:
    """Return 4x16: each corner's share in each pixel of a block."""
    far = (torch.arange(4, device=like.device) + 0.5) / 4
    along = torch.stack([1 - far, far])
    return (along[:, None, :, None] * along[:, None]).reshape(4, 16)


def _smooth_blocks(cells: Tensor) -> Tensor:
    """Return Bx(H+1)x(W+1)x1x1: the blocks whose four cells are alike."""
    cells = functional.pad(cells, (1, 1, 1, 1), mode='replicate')
    least = -functional.max_pool2d(-cells, 2, 1)
    disparities, confidences = (functional.max_pool2d(cells, 2, 1) - least).unbind(1)
    level = disparities < SMOOTH_STEP + SMOOTH_SHARE * least[:, 0]
    return (level & (confidences < SMOOTH_CONFIDENCE))[..., None, None]


class ConvexMix(nn.Module):
    """Enlarges maps four times. Each 4x4 block of pixels lies between four cell centres."""

    def forward(self, cells: Tensor, weights: Tensor) -> Tensor:
        """Average BxCxHxW cells by Bx(H+1)x(W+1)x4x16 weights (corner, pixel) into BxCx4Hx4W."""
        cells = functional.pad(cells, (1, 1, 1, 1), mode='replicate')[..., None]
        corners = weights[:, None].unbind(4)
        blocks = (
            corners[0] * cells[:, :, :-1, :-1]
            + corners[1] * cells[:, :, :-1, 1:]
            + corners[2] * cells[:, :, 1:, :-1]
            + corners[3] * cells[:, :, 1:, 1:]
        ) / weights[:, None].sum(4)
        maps = blocks.unflatten(4, (4, 4)).transpose(3, 4).flatten(4).flatten(2, 3)
        return maps[..., 2:-2, 2:-2]
