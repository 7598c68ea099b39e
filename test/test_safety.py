"""The shipped weights against the safety limits, on generated scenes that training never draws."""

import pytest

from st_stereo_ros import StereoEstimator
from st_stereo_ros.evaluation import safety

SIZE, SCENES = (640, 160), 3
LIMIT = 2  # Percent of pixels that may be valid with a wrong depth.


@pytest.fixture(scope='module')
def fast():
    return StereoEstimator(quality='fast', device='cpu')


@pytest.fixture(scope='module')
def shots():
    return safety.generated_shots(SCENES, SIZE, 96)


@pytest.fixture(scope='module')
def blind(fast, shots):
    return safety.try_blind_views(fast, shots)


@pytest.mark.parametrize('kind', ['dark', 'lens', 'wide', 'narrow'])
def test_what_cannot_be_measured_gets_no_wrong_depth(blind, kind):
    shares = {
        name: round(max(scores['single pair'], scores['after a good pair']), 2)
        for name, scores in blind.items()
        if kind in name
    }
    assert shares
    assert {name: share for name, share in shares.items() if not share <= LIMIT} == {}


def test_an_object_appears_at_once_and_leaves_no_ghost(fast, shots):
    trial = safety.try_passing_objects(fast, shots)
    for width in ('wide', 'narrow'):
        single, fused = trial[f'{width}, single pair'], trial[f'{width}, history']
        assert fused['seen'] >= max(80, 0.95 * single['seen'])
        assert fused['valid and wrong'] <= single['valid and wrong'] + LIMIT
        assert fused['ghost'] <= 0.5
        assert fused['valid and wrong after'] <= single['valid and wrong after'] + LIMIT


def test_hard_conditions_cost_coverage_rather_than_correctness(fast, shots):
    trial = safety.try_conditions(fast, shots)
    for name, scores in trial.items():
        clean = trial['clean, history' if name.endswith('history') else 'clean']
        assert scores['kept error'] <= clean['kept error'] + 4, name
        assert scores['kept'] >= (0.25 if 'night' in name else 0.75) * clean['kept'] > 10, name


def test_a_long_run_ends_no_worse_than_a_short_one(fast):
    trial = safety.try_drift(fast, 40, (380, 150))
    for motion in ('still', 'moving', 'dropping'):
        long = trial[f'{motion}, long run']
        for other in (trial[f'{motion}, short run'], trial[f'{motion}, single pair']):
            assert long['EPE'] <= 1.1 * other['EPE'], motion
            assert long['kept'] >= other['kept'] - 2, motion
            assert long['kept error'] <= other['kept error'] + 1, motion


def test_the_shortest_and_longest_ranges_work(fast):
    for name, scores in safety.try_ranges(fast, SCENES, (416, 128), (32, 768)).items():
        assert scores['kept'] >= 50 and scores['kept error'] <= 3, (name, scores)
