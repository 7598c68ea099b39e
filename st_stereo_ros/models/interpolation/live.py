"""`dain-live`: DAIN's pipeline with parts that a robot can afford.

The model is wiring between stages, and does no arithmetic itself. A runtime can therefore put a
compiled equivalent in the place of each child module.
"""

from typing import NamedTuple

from torch import Tensor

from st_stereo_ros.models import layers
from st_stereo_ros.models.interpolation import fine, synthesis, tracking
from st_stereo_ros.models.interpolation.frames import Frame, Interpolator


class Pair(NamedTuple):
    """All that is known of two frames before a time is chosen. See `tracking` for layouts."""

    images: tuple[Tensor, ...]  # Full, half and quarter size.
    features: tuple[Tensor, ...]  # What the refiners compare, finest first.
    track: Tensor  # At 1/8 size if accurate, and otherwise 1/16.
    hidden: Tensor
    cut: Tensor  # The logit of the frames showing different scenes.
    accurate: bool
    estimates: tuple[Tensor, ...]  # The search's logits and each level's track, for training.


class DainLive(Interpolator):
    """The default interpolator."""

    MULTIPLE = 32
    OPTIONAL = 'fine_', 'context'  # See `StsLive`.

    def __init__(self, *, hard: bool = False, adaptive: bool = True) -> None:
        """`hard` and `adaptive` choose the projection and the warping; the weights suit all."""
        super().__init__()
        self.pyramid = tracking.Pyramid()
        self.encoder = tracking.Encoder((16, 24, 40, 64), skip=1)
        self.search = tracking.Search(64, 64)
        self.tracker = tracking.Tracker(40, 48, (1, 2, 1))
        self.measured_order = tracking.MeasuredOrder()
        self.clock = synthesis.Clock()
        self.choose_layers(hard=hard, adaptive=adaptive)
        # Only `fast` runs these. A number is the width of a cell in pixels.
        self.fast_refiner8 = synthesis.Refiner(24, 32, (1, 2, 1))
        self.fast_refiner4 = synthesis.Refiner(0, 16, (1, 2))
        self.smoother = synthesis.Smoother()
        self.blender = synthesis.Blender()
        # Only `accurate` runs these.
        self.context = tracking.Encoder((32, 64, 96))
        self.tracker16 = tracking.Tracker(96, 128, (1, 2, 4, 1))
        self.tracker8 = tracking.Tracker(64, 96, (1, 2, 4, 1))
        self.refiner4 = synthesis.Refiner(32, 64, (1, 2, 4, 8, 1))
        self.refiner2 = synthesis.Refiner(0, 32, (1, 2, 1))
        self.synthesiser = synthesis.Synthesiser(32, (1, 1))
        self.fine_tracker = fine.Tracker(64)
        self.fine_refiner = fine.Refiner()
        self.fine_context = fine.Context(32)
        layers.initialise(self)
        # Residual branches and outputs start small, near to changing nothing.
        for name, weight in self.named_parameters():
            branch = '.mix.' in name or '.last.' in name
            weight.data.mul_(0.1 if '.head.' in name else 0.5 if branch else 1)

    def choose_layers(self, *, hard: bool, adaptive: bool) -> None:
        """Choose the projection and the warping, neither of which has weights."""
        self.projector = synthesis.HardProjector() if hard else synthesis.Projector()
        self.warper = synthesis.Warper() if adaptive else synthesis.BilinearWarper()

    def prepare(
        self,
        first: Tensor,
        second: Tensor,
        disparities: tuple[Tensor, Tensor] | None = None,
        accurate: bool = True,
    ) -> Pair:
        """Do the work that does not depend on time.

        Args:
            first: Bx3xHxW RGB in 0..255, of any dtype. Grey is repeated in all three channels.
            second: The later frame.
            disparities: Each frame's measured inverse depth in any one unit, float32 Bx1xHxW.
                Where it is not positive and finite, the estimated depth order stands.
            accurate: Whether to run the large parts.
        """
        pair = self.track(first, second)
        return self.measure(self.improve(pair) if accurate else pair, disparities)

    def track(self, first: Tensor, second: Tensor) -> Pair:
        """Find the coarse flow that both qualities start from."""
        images = self.pyramid(first, second)
        eighth, sixteenth, coarsest = self.encoder(images[1])
        found, hidden, cut, logits = self.search(coarsest)
        track, hidden = self.tracker(sixteenth, found, hidden)
        return Pair(images, (eighth,), track, hidden, cut, False, (logits, found, track))

    def improve(self, pair: Pair) -> Pair:
        """Turn a fast pair into an accurate one."""
        quarter, eighth, sixteenth = self.context(pair.images[1])
        coarse, hidden = self.tracker16(sixteenth, pair.track, pair.hidden)
        track, hidden = self.tracker8(eighth, coarse, hidden)
        estimates = (*pair.estimates, coarse, track)
        if hasattr(self, 'fine_tracker'):
            track, hidden = self.fine_tracker(eighth, track, hidden, pair.images[2])
            estimates = (*estimates, track)
        return Pair(pair.images, (quarter,), track, hidden, pair.cut, True, estimates)

    def measure(self, pair: Pair, disparities: tuple[Tensor, Tensor] | None) -> Pair:
        """Order a pair's surfaces by measured depth, if there is any."""
        if disparities is None:
            return pair
        return pair._replace(track=self.measured_order(pair.track, *disparities))

    def render(self, pair: Pair, time: Tensor) -> Frame:
        """Make the frame at a float32 Bx1x1x1 time in 0..1. A cut gives the nearer frame."""
        return self.draw(pair, self.clock(time, pair.cut))

    def draw(self, pair: Pair, time: Tensor) -> Frame:
        """Render without regard to cuts."""
        full, half, quarter = pair.images
        projected, hidden = self.projector(pair.track, pair.hidden, time)
        if not pair.accurate:
            coarse, hidden = self.fast_refiner8(quarter, projected, hidden, time, *pair.features)
            motion, _ = self.fast_refiner4(half, coarse, hidden, time)
            warped, flows, lean = self.warper(full, self.smoother(motion))
            image, share = self.blender(warped, lean, time)
            return Frame(image, flows, share, (projected, coarse, motion))
        coarse, hidden = self.refiner4(half, projected, hidden, time, *pair.features)
        motion, hidden = self.refiner2(full, coarse, hidden, time)
        if hasattr(self, 'fine_refiner'):
            finest, features = self.fine_refiner(full, motion, hidden, time)
            warped, flows, lean = self.warper(full, finest)
            context = [self.fine_context(warped, features)]
        else:
            (warped, flows, lean), context = self.warper(full, motion), []
        image, share = self.synthesiser(warped, lean, time, motion, hidden, *context)
        return Frame(image, flows, share, (projected, coarse, motion))
