"""Initial weights with which LEAStereo begins as a crude block matcher.

From random weights, a network on a concatenated volume spends thousands of steps finding out that
it should compare the two halves.
"""

import torch
from torch import Tensor, nn

from st_stereo_ros.models.thesis.cells import Cell, FeatureNet, MatchingNet, Unit

CARRIED = 8  # The channels that even the narrowest cell passes on.


def _randomise(weight: Tensor, scale: float) -> Tensor:
    return weight.normal_(std=scale * weight[0].numel() ** -0.5)


def _pass_through(network: nn.Module) -> None:
    """Make each unit nearly copy its input, and each cell's nodes nearly silent."""
    for module in network.modules():
        if isinstance(module, Unit):
            nn.init.dirac_(module.conv.weight)
            module.conv.weight += _randomise(torch.empty_like(module.conv.weight), 0.2)
    for module in network.modules():
        if isinstance(module, Cell):
            module.newer.bn.bias.fill_(1)
            for unit in module.ops:
                if isinstance(unit, Unit):
                    _randomise(unit.conv.weight, 1)
                    unit.bn.weight.fill_(0.5)


@torch.no_grad()
def start_features(network: FeatureNet) -> None:
    """Begin with colour-blind edge filters, carried past the cells that would blur them."""
    _pass_through(network)
    edges = torch.randn(8, 1, 3, 3) / 5
    edges -= edges.mean((2, 3), keepdim=True)
    network.stem0.conv.weight.copy_(torch.cat([edges, -edges]))
    _randomise(network.stem1.conv.weight, 1)
    for index in (1, 3):  # Their newer input is at half the size.
        cell = network.cells[index]
        cell.get_parameter('newer.bn.weight').fill_(0.1)
        cell.get_parameter('newer.bn.bias').fill_(0.1)
    for index in (3, 4, 5):
        for name in ('older', 'newer'):
            _randomise(network.cells[index].get_parameter(f'{name}.conv.weight'), 1)
    nn.init.orthogonal_(network.head.weight)


@torch.no_grad()
def start_matching(network: MatchingNet, *, compare: bool) -> None:
    """Make the costs the local sum of what `stem0` finds.

    Args:
        network: The network to change.
        compare: Whether its input is a left half and a right half, for `stem0` to subtract.
    """
    _pass_through(network)
    if compare:
        weight = _randomise(network.stem0.conv.weight, 0.05)
        probes = nn.init.orthogonal_(torch.empty(len(weight) // 2, weight.shape[1] // 2))
        differences = torch.cat([probes, -probes], 1)
        # A pair of opposite channels gives an absolute difference after the ReLU.
        weight[:, :, 1, 1, 1] += torch.cat([differences, -differences]) * 0.7
    entries = [cell.get_submodule('newer') for cell in network.cells]
    for unit in (*entries, *network.skips.values(), network.narrow):
        # Noise and clipping would add up to drown the costs on their way through twelve cells.
        nn.init.dirac_(unit.get_parameter('conv.weight')[:CARRIED])
        unit.get_parameter('bn.bias')[:CARRIED] = 1
    weight = _randomise(network.stem1.conv.weight, 0.5)[:CARRIED].mul_(0.3)
    weight[:, :, 1] -= weight[0, :, 1].numel() ** -0.5
    _randomise(network.head.weight, 0.1)[:, :CARRIED, 1, 1, 1] -= 0.2
