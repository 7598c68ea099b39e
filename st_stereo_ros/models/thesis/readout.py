"""From costs at a third of the size to disparity and confidence."""

import torch
from torch import Tensor
from torch.nn import functional

from st_stereo_ros.models.layers import enlarge
from st_stereo_ros.models.thesis.cells import STRIDE

_STRIP = 24  # Rows read at a time, so that no costs of the full size are ever held.


def pixel_logits(costs: Tensor) -> Tensor:
    """Interpolate BxDxHxW costs to the float32 logits of each whole disparity, Bx3DxHxW."""
    flat = -costs.float().flatten(2)[:, None]
    logits = functional.interpolate(flat, scale_factor=(float(STRIDE), 1.0), mode='bilinear')
    return logits[:, 0].unflatten(2, costs.shape[2:])


def regress(logits: Tensor, reach: Tensor | None) -> Tensor:
    """Return Bx2xHxW disparity and confidence from the logits of each whole disparity.

    Disparity is the mean of those within `reach` of the likeliest, or of all. Confidence is the
    probability within 2 px or 5% of that mean, so it is low between two peaks.
    """
    disparities = torch.arange(logits.shape[1], device=logits.device).float()[:, None, None]
    shares = probability = logits.softmax(1)
    if reach is not None:
        shares = probability * ((disparities - logits.argmax(1, keepdim=True)).abs() <= reach)
    disparity = (shares * disparities).sum(1, keepdim=True) / shares.sum(1, keepdim=True)
    with torch.no_grad():
        tolerance = (0.05 * disparity).clamp(min=2)
        near = (tolerance + 0.5 - (disparities - disparity).abs()).clamp(0, 1)
        confidence = (probability * near).sum(1, keepdim=True).clamp(max=1)
    return torch.cat([disparity, confidence], 1)


def read_out(costs: Tensor, reach: Tensor | None) -> Tensor:
    """Enlarge BxDxhxw costs trilinearly, and `regress` them to Bx2x3hx3w."""
    strips = enlarge(costs.float(), STRIDE).split(_STRIP, 2)
    return torch.cat([regress(pixel_logits(strip), reach) for strip in strips], 2)
