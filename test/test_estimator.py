"""StereoEstimator with the shipped weights."""

import logging
import subprocess
import sys

import numpy as np
import pytest
import torch

from st_stereo_ros import StereoEstimator, jit
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import disparity_errors
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.geometry.validity import doubt_blank_regions, textures
from st_stereo_ros.runtime.compiled import CompiledStage
from st_stereo_ros.runtime.plain import PlainRuntime
from st_stereo_ros.weights import load_model


def alone(estimator, left, right):
    estimator.reset()
    return estimator(left, right)


def runtime(kind, device='cpu', accurate=False):
    return kind(load_model('sts-live', 'general'), torch.device(device), 192, accurate)


def test_disparity_is_right_and_history_improves_it(estimator, drive, frames):
    estimator.reset()
    fused = [estimator(frame.left, frame.right) for frame in frames]
    single = [alone(estimator, frame.left, frame.right) for frame in frames]
    np.testing.assert_array_equal(fused[0].disparity, single[0].disparity)
    truth = np.stack([drive.truth(index) for index in range(len(frames))])
    truth[truth < 1] = np.nan
    with_history, without = (
        disparity_errors(np.stack([result.disparity for result in results]), truth)
        for results in (fused, single)
    )
    assert with_history['EPE'] < without['EPE'] < 0.6 and with_history['D1'] < 3
    last = fused[-1]
    assert last.disparity.dtype == last.confidence.dtype == np.float32 and last.valid.dtype == bool
    assert last.confidence.min() >= 0 and last.confidence.max() <= 1
    kept = np.where(last.valid, truth[-1], np.nan)
    assert disparity_errors(last.disparity, kept)['D1'] < 1


def test_history_from_another_scene_is_dropped(estimator, frames):
    frame = frames[0]
    single = alone(estimator, frame.left, frame.right)
    alone(estimator, frame.left[::-1], frame.right[::-1])
    after_cut = estimator(frame.left, frame.right)
    np.testing.assert_allclose(after_cut.disparity, single.disparity, atol=1e-3)
    assert (after_cut.confidence <= single.confidence + 1e-5).all()


def test_accurate_is_better_than_fast_and_agrees_with_plain_torch(estimator, drive, frames):
    accurate = StereoEstimator(quality='accurate', device='cpu')
    plain = runtime(PlainRuntime, accurate=True)
    estimator.reset()
    for frame in frames[:2]:
        pair = to_grey(frame.left), to_grey(frame.right)
        deep, light, expected = accurate(*pair), estimator(*pair), plain(*pair)[0]
        assert np.quantile(np.abs(deep.disparity - expected), 0.999) < 0.01
    errors = [disparity_errors(each.disparity, drive.truth(1))['EPE'] for each in (deep, light)]
    assert errors[0] < 0.85 * errors[1]


@pytest.mark.parametrize('model', ['leastereo', 'sts-lf2i'])
def test_the_thesis_models_run_on_a_stream_of_any_size(model, drive, frames):
    estimator = StereoEstimator(model, device='cpu', disparity_range=64)
    assert estimator.settings.disparity_range == 72
    crop = slice(55, None), slice(100, 301)
    for index, convert in enumerate((np.asarray, to_grey)):
        result = estimator(
            *(convert(view[crop]) for view in (frames[index].left, frames[index].right))
        )
        kept = np.where(result.valid, drive.truth(index)[crop], np.nan)
        assert result.valid.mean() > 0.4 and disparity_errors(result.disparity, kept)['D1'] < 5
    with pytest.raises(StereoError, match='more than 2 megapixels'):
        estimator(*np.zeros((2, 2000, 3000), np.uint8))


@pytest.mark.parametrize(
    ('model', 'reason'),
    [('sts-efc', 'st-stereo train'), ('sts-lfgtf', 'ground truth'), ('dain', 'not a stereo')],
)
def test_a_model_that_cannot_run_says_why(model, reason):
    with pytest.raises(StereoError, match=reason):
        StereoEstimator(model)


def test_a_still_camera_does_not_drift(estimator, frames):
    frame = frames[0]
    first = alone(estimator, frame.left, frame.right)
    for _ in range(60):
        last = estimator(frame.left, frame.right)
    assert np.abs(last.disparity - first.disparity)[first.valid].mean() < 0.15


@pytest.mark.parametrize('covered', ['left', 'right', 'both'])
def test_a_covered_lens_gives_no_depth_despite_history(estimator, frames, covered):
    alone(estimator, frames[0].left, frames[0].right)
    dark = np.random.default_rng(0).integers(8, 12, (2, *frames[1].left.shape), np.uint8)
    left = frames[1].left if covered == 'right' else dark[0]
    right = frames[1].right if covered == 'left' else dark[1]
    assert estimator(left, right).valid.mean() < 0.02


@pytest.mark.parametrize('level', [0, 1, 16, 128, 255])
def test_a_flat_view_gives_no_depth(estimator, frames, level):
    flat = np.full(frames[0].left.shape, level, np.uint8)
    flat[40, 100] = flat[90, 300] = 255 - level  # Faulty pixels.
    for pair in ((flat, flat), (frames[0].left, flat), (flat, frames[0].right)):
        alone(estimator, frames[0].left, frames[0].right)
        for _ in range(2):
            assert not estimator(*pair).valid.any()


def test_grey_views_and_read_only_arrays_read_alike(estimator, frames):
    frame = frames[0]
    expected = alone(estimator, frame.left, frame.right).disparity
    left = np.asfortranarray(to_grey(frame.left))
    left.flags.writeable = False
    right = frame.right[..., ::-1].copy()[..., ::-1]
    np.testing.assert_array_equal(alone(estimator, left, right).disparity, expected)


def test_any_size_works_and_a_change_resets(estimator, frames):
    frame = frames[0]
    expected = alone(estimator, frame.left, frame.right).disparity
    for height, width in ((1, 1), (7, 90), (95, 33)):
        result = estimator(frame.left[:height, :width], frame.right[:height, :width])
        assert result.disparity.shape == result.valid.shape == (height, width)
        assert np.isfinite(result.disparity).all()
    np.testing.assert_array_equal(estimator(frame.left, frame.right).disparity, expected)


@pytest.mark.parametrize(
    ('left', 'reason'),
    [
        (np.zeros((8, 8), np.float32), 'must be uint8'),
        (np.zeros((8, 8, 4), np.uint8), 'HxWx3'),
        (np.zeros((8, 9), np.uint8), 'the right one is 8x8'),
        (np.zeros((0, 8), np.uint8), 'empty'),
        (np.broadcast_to(np.uint8(0), (5000, 5000)), '16 megapixels'),
        (None, 'must be an array'),
    ],
)
def test_bad_images_are_named(estimator, left, reason):
    with pytest.raises(StereoError, match=reason):
        estimator(left, np.zeros((8, 8), np.uint8))


@pytest.mark.skipif(torch.cuda.is_available(), reason='needs a machine without a GPU')
def test_without_a_gpu_cuda_is_an_error_and_auto_says_so(caplog):
    with pytest.raises(StereoError, match='sees 0 CUDA GPUs'):
        StereoEstimator(device='cuda')
    with caplog.at_level(logging.INFO, 'st_stereo_ros'):
        assert StereoEstimator().settings.quality == 'fast'
    assert 'chose cpu' in caplog.text


def test_the_cpu_runtime_agrees_with_plain_torch(estimator, frames):
    plain = runtime(PlainRuntime)
    estimator.reset()
    for frame in frames[:4]:
        pair = to_grey(frame.left), to_grey(frame.right)
        fast, (disparity, confidence) = estimator(*pair), plain(*pair)
        assert np.quantile(np.abs(fast.disparity - disparity), 0.999) < 0.01
        doubt_blank_regions(textures(*pair), disparity, confidence)
        assert np.quantile(np.abs(fast.confidence - confidence), 0.999) < 0.01


def test_a_damaged_cache_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
    layer = torch.nn.Conv2d(32, 32, 3).requires_grad_(False)
    features = torch.rand(1, 32, 8, 8)
    CompiledStage(layer)(features)
    (path,) = tmp_path.rglob('*.blob')
    whole = path.read_bytes()
    for damaged in (whole, whole[:999], whole[:9000] + bytes(4096) + whole[13096:]):
        path.write_bytes(damaged)
        assert (CompiledStage(layer)(features) - layer(features)).abs().max() < 1e-4


def test_kernels_run_where_nothing_is_writable():
    space = {}
    exec('def double(x): return 2 * x', space)  # Numba has no place to cache this either.
    assert jit.kernel()(space['double'])(21) == 42


def run_python(code, **options):
    run = subprocess.run([sys.executable, '-c', code], capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_the_cpu_runtime_loads_no_telemetry_and_opens_no_socket():
    code = """
import sys
events = []
sys.addaudithook(lambda event, _: event.startswith(('socket.connect', 'socket.getaddr', 'urllib'))
                 and events.append(event))
import numpy as np
from st_stereo_ros import StereoEstimator
StereoEstimator(device='cpu')(*np.zeros((2, 8, 8), np.uint8))
print(events, [n for n, m in sys.modules.items() if m and n.startswith('openvino_telemetry')])
"""
    assert run_python(code).strip() == '[] []'


def test_gpu_hosts_need_no_ros_bag_or_cpu_runtime_package():
    code = """
import sys
sys.modules.update(dict.fromkeys(['rclpy', 'sensor_msgs', 'rosbags', 'openvino', 'PIL']))
import st_stereo_ros.runtime.cuda, st_stereo_ros.training.trainer, st_stereo_ros.cli
from st_stereo_ros import StereoEstimator
print('imported')
"""
    assert run_python(code).strip() == 'imported'
