"""`sts-live`: stereo once per pair, flow, a depth-corrected warp and learned selection.

The model is wiring between stages, and does no arithmetic itself. A runtime can therefore put a
compiled equivalent in the place of each child module.
"""

from typing import NamedTuple

from torch import Tensor, nn

from st_stereo_ros.models import flow, fusion, layers, stereo
from st_stereo_ros.models.matching import LEVEL_STEP, CostVolume, LookUp

State = tuple[Tensor, ...]  # Disparity, its confidence logit, looks, and three pyramid levels.


class Match(NamedTuple):
    """What one pair shows, at 1/4 size."""

    disparity: Tensor
    certainty: Tensor  # The logit of confidence.
    hidden: Tensor
    context: Tensor
    volume: Tensor
    coarse_logits: Tensor
    steps: list[tuple[Tensor, Tensor]]  # Each refinement's corrected hypotheses and their logits.


class Fusion(NamedTuple):
    """A match joined with history. Without history, only `state` is filled."""

    state: State
    choice: tuple[Tensor, ...] = ()  # The three hypotheses and their logits.


class StsLive(nn.Module):
    """The default model. Image sides and the disparity range must be multiples of `MULTIPLE`."""

    MULTIPLE = 32

    def __init__(self) -> None:
        super().__init__()
        self.encoder = stereo.Encoder()
        self.cost_volume = CostVolume()
        self.aggregator = stereo.Aggregator()
        self.look_up = LookUp()
        self.proposer = stereo.Proposer()
        self.refiner = stereo.Refiner()
        self.upsampler = stereo.Upsampler()
        self.convex_mix = stereo.ConvexMix()
        self.pyramid = flow.FlowPyramid(stereo.HIDDEN)
        self.tracker = flow.FlowDecoder()
        self.looks = fusion.Looks()
        self.warper = fusion.Warper()
        self.selector = fusion.Selector()
        layers.initialise(self)
        self.upsampler.start_bilinear()
        # Residual branches and outputs start small, near to changing nothing.
        outputs = [b.get_submodule('4') for b in (self.tracker.search, *self.tracker.levels)]
        branches = [*self.refiner.mix, *self.aggregator.mix32, self.aggregator.up32]
        for layer in (*branches, *outputs, self.refiner.head, self.selector.head):
            layer.get_parameter('weight').data.mul_(0.3)

    def forward(
        self,
        left: Tensor,
        right: Tensor,
        state: State | None = None,
        disparity_range: int = 192,
        steps: int = 1,
    ) -> tuple[Tensor, State]:
        """Estimate disparity for one pair.

        Args:
            left: Bx1xHxW grey values in 0..255, of any dtype.
            right: The same for the right camera.
            state: What the previous pair's call returned, or None.
            disparity_range: How many pixels to search.
            steps: How often to refine.

        Returns:
            Bx2xHxW, being disparity in pixels and confidence in 0..1, and the next call's state.
        """
        match = self.match(left, right, disparity_range, steps)
        state = self.fuse(match, state).state
        return self.enlarge(state[0], state[1], match, left), state

    def match(self, left: Tensor, right: Tensor, disparity_range: int, steps: int) -> Match:
        """Run stereo on one pair."""
        left_descriptors, right_descriptors, context = self.encoder(left, right)
        levels = disparity_range // LEVEL_STEP
        volume, pooled = self.cost_volume(left_descriptors, right_descriptors, levels)
        coarse, shares, coarse_logits = self.aggregator(pooled, context)
        hypotheses, made = coarse, []
        for remaining in reversed(range(steps)):
            scores = self.look_up(volume, hypotheses, stereo.SEARCH_RADIUS)
            disparity, certainty, hidden, corrected, logits = self.refiner(
                hypotheses, scores, shares, context
            )
            made.append((corrected, logits))
            if remaining:
                hypotheses = self.proposer(disparity.detach(), coarse)
        return Match(disparity, certainty, hidden, context, volume, coarse_logits, made)

    def fuse(self, match: Match, previous: State | None) -> Fusion:
        """Join a match with the previous pair's state."""
        looks, pyramid = self.looks(match.context), self.pyramid(match.context)
        present = (match.disparity, match.certainty, looks)
        if previous is None:
            return Fusion((*present, *pyramid))
        motion = self.tracker(*pyramid, *previous[3:])[0]
        hypotheses, cues = self.warper(motion, *present, *previous[:3])
        scores = self.look_up(match.volume, hypotheses, fusion.CHECK_RADIUS)
        disparity, certainty, logits = self.selector(
            hypotheses, scores, cues, match.hidden, match.certainty
        )
        return Fusion((disparity, certainty, looks, *pyramid), (hypotheses, logits))

    def enlarge(self, disparity: Tensor, certainty: Tensor, match: Match, left: Tensor) -> Tensor:
        """Return disparity and confidence at the image's size, as Bx2xHxW."""
        return self.convex_mix(*self.upsampler(disparity, certainty, match.hidden, left))
