"""FrameInterpolator, and the commands and measures around it."""

import json

import cv2
import numpy as np
import pytest
from samples import image, write_kitti_bag
from sliding import sliding

from st_stereo_ros.cli import main
from st_stereo_ros.data.bag_files import BagFile
from st_stereo_ros.data.images import read_image, write_image
from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.data.videos import capturing
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.interpolation import dis_middle, image_errors, order_errors
from st_stereo_ros.geometry.calibration import StereoCalibration
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.messages import decode, encode
from st_stereo_ros.messages.types import for_bag
from st_stereo_ros.stream.between import disparity_between
from st_stereo_ros.stream.pacing import Budget
from st_stereo_ros.stream.stamps import stamps_between


@pytest.fixture(scope='module')
def interpolate():
    from st_stereo_ros import FrameInterpolator

    return FrameInterpolator(device='cpu')


@pytest.fixture
def command(interpolate, monkeypatch):
    """Run st-stereo with the interpolator that is already compiled."""
    for module in ('st_stereo_ros', 'st_stereo_ros.evaluation.interpolation'):
        monkeypatch.setattr(f'{module}.FrameInterpolator', lambda **_: interpolate)
    return lambda *words: main(list(map(str, words)))


@pytest.fixture
def folder(tmp_path):
    for index in range(3):
        write_image(tmp_path / f'in/frame_{9 + index}.png', sliding(6 * index))
    return tmp_path / 'in'


def error(picture, shift):
    return np.abs(picture.astype(float) - sliding(shift))[:, 8:-8].mean()


def test_motion_is_drawn_at_any_time(interpolate):
    interval = interpolate.prepare(sliding(0), sliding(8))
    interpolate(sliding(30), sliding(20))  # Another pair must not disturb it.
    for shift in (2, 4, 6):
        assert error(interval(shift / 8).image, shift) < 0.25 * error(sliding(0), shift)
    assert error(interval(0).image, 0) == error(interval(1).image, 8) == 0
    grey = interpolate(to_grey(sliding(0)), to_grey(sliding(8)))
    assert grey.dtype == np.uint8 and np.abs(grey - 1.0 * to_grey(sliding(4))).mean() < 5


def test_a_cut_repeats_the_nearer_frame_and_has_no_depth(interpolate):
    first, second, depth = sliding(0), sliding(0, seed=1), np.ones((2, 60, 90))
    interval = interpolate.prepare(first, second, depth)
    np.testing.assert_array_equal([interval(0.4).image, interval(0.6).image], [first, second])
    assert np.isnan(interval(0.5).disparity).all()


@pytest.mark.parametrize(
    ('arguments', 'said'),
    [
        ((sliding(0)[1:],), 'the second one is 90x59'),
        ((sliding(0) / 255,), 'second image must be uint8'),
        ((sliding(0)[..., 0],), 'both grey'),
        ((sliding(0), float('nan')), 'time must be'),
        ((sliding(0), 0.5, np.ones((60, 90))), 'two maps'),
    ],
)
def test_bad_arguments_are_named(interpolate, arguments, said):
    with pytest.raises(StereoError, match=said):
        interpolate(sliding(0), *arguments)


@pytest.mark.parametrize('seed', range(5))
def test_no_surface_is_invented_whatever_the_flow(seed):
    rng = np.random.default_rng(seed)
    depth = np.full((60, 90), 10, np.float32)
    depth[20:40, 30:50], depth[:5] = 6, np.nan
    flows = rng.normal(0, 3, (2, 2, 60, 90)).astype(np.float32)
    made = 1 / disparity_between(1 / depth, 1 / (depth - 1), flows, 0.25)
    assert set(made[np.isfinite(made)].round(3).tolist()) == {5.75, 9.75}
    still = disparity_between(1 / depth, 1 / (depth - 1), 0 * flows, 0.25)
    np.testing.assert_array_equal(np.isnan(still), np.isnan(depth))


@pytest.mark.parametrize(
    'encoding',
    ['mono8', 'mono16', 'bgr8', 'rgba16', 'bgra8', '8UC3', 'bayer_gbrg8', 'uyvy', 'yuyv', 'nv21'],
)
def test_images_go_back_into_their_encoding(encoding):
    rgb, original = sliding(0), image(sliding(0), encoding, bits=12)
    pixels = to_grey(rgb) if 'mono' in encoding else rgb
    made = encode.image_like(encode.header(1, '', for_bag), pixels, original, 12)
    assert (made.encoding, made.height, made.step) == (encoding, 60, original.step)
    ours, theirs = decode.PairDecoder()(made, original)
    assert np.abs(ours - 1.0 * theirs).mean() < 1.5


def test_the_factor_falls_to_what_fits_and_recovers():
    budget = Budget()
    budget.spent(0.02, 0.02)
    assert (budget.factor(10, 0.1), budget.factor(2, 0.1), budget.factor(10, 0.01)) == (4, 2, 1)
    budget = Budget()
    budget.spent(0.2, 0.2)
    factors = [budget.factor(2, 0.1) for _ in range(100)]
    assert factors[0] == 1 and factors[-1] == 2
    assert stamps_between(10, 12, 4) == {11: 0.5}


def test_two_images_give_one(command, folder, tmp_path, capsys):
    words = 'interpolate', folder / 'frame_9.png', folder / 'frame_10.png', '-o'
    assert command(*words, tmp_path / 'a.png', '--time', 1 / 3) == 0
    assert error(read_image(tmp_path / 'a.png'), 2) < 5
    assert command(*words, tmp_path / 'a.png') == command(*words, words[1], '--overwrite') == 1
    assert 'add --overwrite' in capsys.readouterr().err


def test_a_folder_gives_images_and_slow_video(command, folder, tmp_path):
    assert command('interpolate', folder, '-o', tmp_path / 'out', '--factor', 3) == 0
    made = [read_image(path) for path in sorted(tmp_path.glob('out/*.png'))]
    errors = [error(picture, 2 * index) for index, picture in enumerate(made)]
    assert len(made) == 7 and max(errors) < 5 and errors[::3] == [0, 0, 0]
    assert command('interpolate', folder, '-o', tmp_path / 'a.mp4') == 0
    slow = '--factor', 10, '--slow-motion'
    assert command('interpolate', tmp_path / 'a.mp4', '-o', tmp_path / 'b.mp4', *slow) == 0
    with capturing(tmp_path / 'b.mp4') as video:
        assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (41, 20)


def test_a_bag_gives_a_bag(command, tmp_path, capsys):
    calibration = StereoCalibration.from_rig(StereoRig(70, 70, 45, 30, 0.5), (90, 60))
    times = {10: 0, 11: 8, 40: 16}  # Tenths of a second, and shifts.
    frames = [
        StereoFrame(t * 10**8, sliding(s), sliding(s), calibration) for t, s in times.items()
    ]
    words = 'interpolate', write_kitti_bag(tmp_path / 'in', frames, 'MCAP'), '-o', tmp_path / 'out'
    assert command(*words) == 1
    left = next(word for word in capsys.readouterr().err.split() if 'left' in word)
    assert command(*words, '--topic', left.rstrip(',')) == 0
    bag = BagFile(tmp_path / 'out')
    images, infos = (
        [message for _, message in bag.messages([f'/{name}_interpolated'])]
        for name in ('image', 'camera_info')
    )
    for messages in (images, infos):
        assert [decode.stamp(each) // 10**7 for each in messages] == [100, 105, 110, 400]
    assert error(images[1].data.reshape(60, 90, 3), 4) < 5 and infos[1].p[0] == 70


def test_the_measures():
    grey = np.full((40, 40), 100, np.uint8)
    expected = {'PSNR': 28.131, 'SSIM': 22006.5 / 22106.5, 'IE': 10}
    assert image_errors(grey + 10, grey) == pytest.approx(expected, rel=1e-4)
    first, middle, second = (sliding(n).repeat(3, 0).repeat(3, 1) for n in range(3))
    assert cv2.PSNR(dis_middle(first, second), middle) > cv2.PSNR(first, middle) + 6
    truth = np.repeat([[1.0, 2.0]], 50, 0)
    assert order_errors(7 * truth, truth)['SDR'] == 0
    expected = {'SDR equal': 0, 'SDR unequal': 100, 'SDR': 50}
    assert order_errors(1 / truth, truth) == pytest.approx(expected, abs=2)


def test_evaluate_reads_every_layout(command, folder, tmp_path, capsys):
    layouts = [
        ('m/other-data/a/frame10', 'm/other-gt-interp/a/frame10i11', 'm/other-data/a/frame11'),
        [f'u/1/frame_{name}' for name in ('00', '01_gt', '02')],
        [f'v/sequences/00001/0389/im{number}' for number in (1, 2, 3)],
    ]
    for names in layouts:
        for index, name in enumerate(names):
            write_image(tmp_path / f'{name}.png', sliding(4 * index))
    (tmp_path / 'v/tri_testlist.txt').write_text('00001/0389\r\n\r\n')
    assert command('evaluate', tmp_path, '--interpolation', '--json') == 0
    means = {s['name']: s['mean'] for s in json.loads(capsys.readouterr().out)['benchmarks']}
    assert list(means) == ['in', 'Middlebury', 'UCF101', 'Vimeo90K']
    assert all(mean['dain-live']['PSNR'] > 25 for mean in means.values())
    assert means['UCF101'] == means['Middlebury'] == means['Vimeo90K']
