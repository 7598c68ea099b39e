"""Adapts weights to unlabelled recordings: label, examine, learn, examine again, hand over."""

import dataclasses
import logging
import sys
import tempfile
import time
from collections.abc import Callable, Sequence

from tqdm import tqdm

from st_stereo_ros import weights
from st_stereo_ros.data.recording import Source
from st_stereo_ros.errors import StereoError
from st_stereo_ros.offline import verdict
from st_stereo_ros.offline.destination import Destination
from st_stereo_ros.offline.lessons import Labeller, pick_frames
from st_stereo_ros.settings import PipelineSettings
from st_stereo_ros.training.adaptation import learn

_READ_BY, _LABELLED_BY = 0.15, 0.35  # Shares of the budget.
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """One run.

    Attributes:
        settings: The starting weights, and how the node will show pairs to the network.
        seconds: The budget, by `clock`.
        report: Is given the held-back scores before and after, whatever they are.
        rectify: Whether the images are raw. None leaves it to each recording.
    """

    settings: PipelineSettings
    seconds: float
    report: Callable[[verdict.Scores, verdict.Scores], None]
    rectify: bool | None = None
    clock: Callable[[], float] = time.monotonic

    def __call__(self, sources: Sequence[Source], destination: Destination) -> str:
        """Write adapted weights if they are better, and return a summary.

        Raises:
            StereoError: If they are not better, or a recording is damaged. It says what is left.
            KeyboardInterrupt: Likewise, once what was learned so far has been judged.
        """
        started, settings = self.clock(), self.settings

        def spent() -> float:
            return (self.clock() - started) / self.seconds

        start = weights.locate(settings.model, settings.weights)
        destination.check([start, *(path for source in sources for path in source.paths)])
        picks, fault = pick_frames(sources, self.rectify, lambda: spent() / _READ_BY)
        labeller = Labeller(settings)
        destination.prepare()
        tempfile.TemporaryFile(dir=destination.path.parent).close()  # Fail now, not at the end.
        _log.info('labelling up to %d pairs with quality accurate', len(picks))
        lessons, held = labeller(picks, lambda: spent() > _LABELLED_BY)
        del picks
        _log.info('learning from %d pairs, with %d held back', len(lessons), len(held))
        record = weights.read(start)[1]
        model = weights.load_model(settings.model, start)
        labelled = spent()
        before = verdict.examine(model, held, labeller.settings)
        begin = spent()
        end = 0.99 - 1.5 * (begin - labelled)  # The second examination must fit in too.
        if begin >= end:
            raise StereoError('the time was up before learning began; give more --minutes')
        steps, interrupted = 0, False
        try:
            for _ in tqdm(
                learn(model, lessons, lambda: (end - spent()) / (end - begin)),
                unit='step',
                mininterval=0.2 if sys.stderr.isatty() else 30,
                leave=False,
                delay=1,
            ):
                steps += 1
        except KeyboardInterrupt:
            interrupted = True
        after = verdict.examine(model, held, labeller.settings)
        self.report(before, after)
        if against := verdict.objections(before, after):
            outcome = f'the weights got no better, so nothing was written: {", ".join(against)}'
        else:
            stage = {
                'adapted_from': start.name,
                'data': f'{len(lessons)} unlabelled pairs, mixed with generated scenes',
                'steps_done': steps,
                'minutes': round(spent() * self.seconds / 60, 1),
                'device': labeller.settings.device,
                'held_back': {'pairs': len(held), 'before': before, 'after': after},
            }
            record.pop('scores', None)  # They were the starting weights'.
            record['stages'] = [*record.get('stages', []), stage]
            destination.check()
            weights.write(destination.path, model.state_dict(), record)
            outcome = f'{destination.path} holds weights adapted for quality fast in {steps} steps'
        if interrupted:
            raise KeyboardInterrupt(outcome)
        if fault or against:
            raise StereoError(f'{fault}; {outcome}' if fault else outcome)
        return outcome
