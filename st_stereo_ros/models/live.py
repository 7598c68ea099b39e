"""`sts-live`: stereo once per pair, flow, a depth-corrected warp and learned selection.

The model is wiring between stages, and does no arithmetic itself. A runtime can therefore put a
compiled equivalent in the place of each child module.
"""

from typing import NamedTuple

from torch import Tensor, nn

from st_stereo_ros.models import deep, flow, fusion, layers, stereo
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
    steps: list[tuple[Tensor, ...]]  # Each refinement's corrected hypotheses and their logits.
    accurate: bool  # Whether the deep stages made it.


class Fusion(NamedTuple):
    """A match joined with history. Without history, only `state` is filled."""

    state: State
    choice: tuple[Tensor, ...] = ()  # The three hypotheses and their logits.


class StsLive(nn.Module):
    """The default model. Image sides and the disparity range must be multiples of `MULTIPLE`."""

    MULTIPLE = 32
    CHANNELS = 1
    # The last part to be trained of those that only `accurate` uses, whose names begin alike.
    # Weights that lack it run without them all.
    OPTIONAL = 'deep_', 'selector'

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
        self.tone = fusion.Tone()
        self.looks = fusion.Looks()
        self.warper = fusion.Warper()
        self.selector = fusion.Selector()
        self.deep_encoder = deep.Encoder()
        self.deep_aggregator = deep.Aggregator()
        self.deep_refiner = deep.Refiner()
        self.deep_finisher = deep.Refiner()
        self.deep_upsampler = stereo.Upsampler(deep.HIDDEN, depth=1)
        self.deep_selector = fusion.Selector(deep.HIDDEN, deep.GROUPS, 32, more=(6, 1))
        layers.initialise(self)
        self.upsampler.start_bilinear()
        self.deep_upsampler.start_bilinear()
        # Residual branches and outputs start small, near to changing nothing.
        outputs = [b.get_submodule('4') for b in (self.tracker.search, *self.tracker.levels)]
        branches = [*self.refiner.mix, *self.aggregator.mix32, self.aggregator.up32]
        branches += [block.last for block in self.modules() if isinstance(block, deep.Residual)]
        outputs += [layer for name, layer in self.named_modules() if name.endswith('.head')]
        for layer in (*branches, *outputs):
            layer.get_parameter('weight').data.mul_(0.3)

    def forward(
        self,
        left: Tensor,
        right: Tensor,
        state: State | None = None,
        disparity_range: int = 192,
        accurate: bool = False,
    ) -> tuple[Tensor, State]:
        """Estimate disparity for one pair.

        Args:
            left: Bx1xHxW grey values in 0..255, of any dtype.
            right: The same for the right camera.
            state: What the previous pair's call returned, or None.
            disparity_range: How many pixels to search.
            accurate: Whether to match with the deep stages.

        Returns:
            Bx2xHxW, being disparity in pixels and confidence in 0..1, and the next call's state.
        """
        match = self.match(left, right, disparity_range, accurate)
        state = self.fuse(match, self.describe(match.context, left), state).state
        return self.enlarge(state[0], state[1], match, left), state

    def match(self, left: Tensor, right: Tensor, disparity_range: int, accurate: bool) -> Match:
        """Run stereo on one pair."""
        levels = disparity_range // LEVEL_STEP
        refiners: list[nn.Module]
        if accurate:
            *descriptors, hidden, at8, at16 = self.deep_encoder(left, right)
            volume, context = self.cost_volume(*descriptors, levels)[0], self.encoder(left)
            coarse, shares, coarse_logits = self.deep_aggregator(volume, hidden, at8, at16)
            refiners, radius = [self.deep_refiner, self.deep_finisher], deep.SEARCH_RADIUS
        else:
            *descriptors, context = self.encoder(left, right)
            (volume, pooled), hidden = self.cost_volume(*descriptors, levels), context
            coarse, shares, coarse_logits = self.aggregator(pooled, context)
            refiners, radius = [self.refiner], stereo.SEARCH_RADIUS
        hypotheses, made = coarse, []
        for refiner in refiners:
            scores = self.look_up(volume, hypotheses, radius)
            disparity, certainty, hidden, *choice = refiner(hypotheses, scores, shares, hidden)
            made.append(tuple(choice))
            if refiner is not refiners[-1]:
                hypotheses = self.proposer(disparity.detach(), coarse)
        return Match(disparity, certainty, hidden, context, volume, coarse_logits, made, accurate)

    def describe(self, context: Tensor, left: Tensor) -> State:
        """Return what a frame is recognised by: its looks and three pyramid levels."""
        return self.looks(context, self.tone(left)), *self.pyramid(context)

    def fuse(
        self,
        match: Match,
        description: State,
        previous: State | None,
        motion: Tensor | None = None,
    ) -> Fusion:
        """Join a match with the previous pair's state. `motion` spares running the tracker."""
        present = (match.disparity, match.certainty, description[0])
        if previous is None:
            return Fusion((*present[:2], *description))
        if motion is None:
            motion = self.tracker(*description[1:], *previous[3:])[0]
        hypotheses, cues = self.warper(motion, *present, *previous[:3])
        scores = self.look_up(match.volume, hypotheses, fusion.CHECK_RADIUS)
        selector = self.deep_selector if match.accurate else self.selector
        disparity, certainty, logits = selector(
            hypotheses, scores, cues, match.hidden, match.certainty
        )
        return Fusion((disparity, certainty, *description), (hypotheses, logits))

    def enlarge(self, disparity: Tensor, certainty: Tensor, match: Match, left: Tensor) -> Tensor:
        """Return disparity and confidence at the image's size, as Bx2xHxW."""
        inputs = disparity, certainty, match.hidden, left
        if match.accurate:
            return self.convex_mix(*self.deep_upsampler(*inputs))
        return self.convex_mix(*self.upsampler(*inputs, match.certainty))
