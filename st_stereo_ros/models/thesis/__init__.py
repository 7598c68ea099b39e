"""LEAStereo (Cheng et al., 2020) and the space-time stereo thesis's eight variants of it."""

from collections.abc import Callable

from torch import nn

from st_stereo_ros.models.thesis import early, late
from st_stereo_ros.models.thesis.cells import PATH, SKIPS, MatchingNet
from st_stereo_ros.models.thesis.leastereo import LeaStereo

BUILDERS: dict[str, Callable[[], nn.Module]] = {
    'leastereo': LeaStereo,
    'sts-efc': lambda: early.Concatenated(MatchingNet(128, 64)),
    'sts-efc2': lambda: early.Concatenated(MatchingNet(128, 64, outputs=2)),
    'sts-efc2b': lambda: early.Concatenated(
        MatchingNet(128, 64, outputs=2, path=2 * PATH, skips=SKIPS | {16: 13, 20: 16})
    ),
    'sts-eftm': early.TimeMatched,
    'sts-ef4d': early.FourDimensional,
    'sts-lfgtf': late.TruthFed,
    'sts-lf2': lambda: late.FlowWarped(invert=True),
    'sts-lf2i': late.FlowWarped,
}
