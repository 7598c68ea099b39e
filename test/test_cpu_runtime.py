"""The CPU's kernels and twins, against torch."""

import copy
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from torch import nn

from st_stereo_ros import StereoEstimator
from st_stereo_ros.beside import CORES, beside
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.models.stereo import HIDDEN
from st_stereo_ros.runtime.cpu import CpuRuntime
from st_stereo_ros.runtime.cpu.buffers import Pool, array, features
from st_stereo_ros.runtime.cpu.convolution import Direct, Transposed
from st_stereo_ros.runtime.cpu.kernels import Kernel, Plan, each_time
from st_stereo_ros.runtime.cpu.pointwise import SIGMOID, activate
from st_stereo_ros.runtime.cpu.winograd import Winograd
from st_stereo_ros.runtime.plain import PlainRuntime
from st_stereo_ros.weights import load_model

CPU = torch.device('cpu')


def noise(rng, *shape):
    made = features(*shape, deep=True)
    made[:] = rng.normal(size=shape)
    return made


def by_torch(layer, source):
    with torch.no_grad():
        if layer.weight.ndim == 4:
            return layer(torch.tensor(source)).numpy()
        return layer(torch.tensor(source).transpose(0, 1)).transpose(0, 1).numpy()


def assert_equal_inside_a_clean_rim(found, expected):
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=1e-4)
    assert np.count_nonzero(found.base) == np.count_nonzero(found)


@pytest.mark.parametrize('seed', range(12))
def test_convolutions_equal_torch_at_any_size(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    inputs, outputs = 8 * int(rng.integers(1, 5)), int(rng.choice([1, 7, 9, 24, 32, 54]))
    depth, height, width = map(int, rng.integers((1, 2, 2), (5, 20, 50)))
    spread = tuple(map(int, rng.integers(1, 7, 2)))
    for kind, layer in [
        (Direct, nn.Conv2d(inputs, outputs, 1)),
        (Direct, nn.Conv2d(inputs, outputs, 3, 2, 1)),
        (Direct, nn.Conv3d(inputs, outputs, 3, (1, 2, 2), 1)),
        (Winograd, nn.Conv2d(inputs, outputs, 3, 1, spread, spread)),
        (Winograd, nn.Conv2d(inputs, outputs, 2, 1, 1)),
        (Winograd, nn.Conv2d(inputs, outputs, 4, (2, 1 + seed % 2), 1)),
        (Winograd, nn.Conv3d(inputs, outputs, 3, 1, 1)),
    ]:
        twin = kind(layer)
        for more in (0, 3):  # A new size needs a new plan.
            source = noise(
                rng, depth if layer.weight.ndim == 5 else 1, inputs, height, width + more
            )
            assert_equal_inside_a_clean_rim(twin(source), by_torch(layer, source).clip(0))


@pytest.mark.parametrize('stride', [(2, 2, 2), (1, 2, 2)])
def test_a_transposed_convolution_adds_to_its_target(stride):
    rng, layer = np.random.default_rng(0), nn.ConvTranspose3d(16, 8, stride, stride)
    source, target = noise(rng, 3, 16, 5, 7), noise(rng, 3 * stride[0], 8, 10, 14)
    expected = (by_torch(layer, source) + target).clip(0)
    assert_equal_inside_a_clean_rim(Transposed(layer)(source, target), expected)


def test_the_sigmoid_is_exact_enough_and_finite_everywhere():
    logits = np.append(np.linspace(-100, 100, 4094), [-np.inf, np.inf]).astype(np.float32)
    logits = logits.reshape(1, 2, 8, -1)
    found = activate(SIGMOID, logits)
    np.testing.assert_allclose(found, torch.tensor(logits).sigmoid(), rtol=2e-5, atol=1e-30)


def recorded(kind, model, reach, pairs):
    """Return each stage's name and outputs, in the order of their calls."""
    model, calls = copy.deepcopy(model), []
    runtime = kind(model, CPU, reach, False)

    def note(name, outputs):
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        wanted = (x for x in outputs if isinstance(x, np.ndarray | torch.Tensor))
        calls.append((name, [np.asarray(x).copy() for x in wanted]))

    for name, stage in model.named_children():
        stage.register_forward_hook(lambda _, __, outputs, name=name: note(name, outputs))
    for pair in pairs:
        runtime(*pair)
    return calls


@pytest.mark.parametrize('seed', range(6))
def test_every_twin_agrees_with_its_stage_at_any_size_and_range(seed, frames):
    rng = np.random.default_rng(seed)
    size, reach = tuple(map(int, rng.integers(60, (500, 260)))), (32, 64, 96, 192, 224, 768)[seed]
    pairs = [[cv2.resize(to_grey(view), size) for view in (f.left, f.right)] for f in frames[:2]]
    model = load_model('sts-live', ('general', 'kitti')[seed % 2])
    plain, fast = (recorded(kind, model, reach, pairs) for kind in (PlainRuntime, CpuRuntime))
    assert len({name for name, _ in fast}) == 13
    for (name, expected), (_, found) in zip(plain, fast, strict=True):
        for ours, theirs in zip(found, expected, strict=False):
            theirs = theirs[..., : size[1], : size[0]] if name == 'convex_mix' else theirs
            assert ours.shape == theirs.shape, name
            # A near tie may tip here and there, but no whole row or column may differ.
            wrong = (abs(ours - theirs) > 0.01).reshape(-1, *ours.shape[-2:])
            assert wrong.mean() < 0.005 and max(wrong.mean(1).max(), wrong.mean(2).max()) < 0.5, (
                name
            )


@pytest.mark.parametrize('accurate', [False, True])
def test_a_plan_gives_what_its_recording_gave(accurate, frames):
    runtime = CpuRuntime(load_model('sts-live', 'general'), CPU, 64, accurate)
    pairs = [(f.left[:100, :130], f.right[:100, :130]) for f in frames]
    expected = [runtime(*pair) for pair in pairs[:2]]
    for others in (pairs[2:], [(pairs[3][0], pairs[3][0])], [np.zeros((2, 100, 130), np.uint8)]):
        for pair in others:
            assert not np.array_equal(runtime(*pair), expected[1])
        runtime.reset()
        np.testing.assert_array_equal([runtime(*pair) for pair in pairs[:2]], expected)


def test_a_plan_keeps_its_memory_and_the_order_of_its_steps():
    plan, seen = Plan(), []
    source, other = np.zeros((2, 1, 1, 3, 8), np.float32)
    with plan.recording(), Pool().serving():
        first = activate(SIGMOID, source)
        place, last = first.ctypes.data, activate(SIGMOID, first)
        del first
        assert array(1, 1, 3, 8).ctypes.data == place
        each_time(lambda: seen.append(float(last.mean())))
        activate(SIGMOID, last, last)
    other[:] = 100
    plan((source, other))
    plan()
    assert seen == pytest.approx([0.62246, 0.73106, 0.62246], abs=1e-4)
    assert last.mean() == pytest.approx(0.65078, abs=1e-4)


def test_results_and_views_of_them_outlast_later_calls(estimator, frames):
    estimator.reset()
    whole = estimator(frames[0].left, frames[0].right)
    view = estimator(frames[1].left, frames[1].right).confidence[40:, ::2]
    tensor = torch.from_numpy(estimator(frames[2].left, frames[2].right).disparity)
    kept = whole.disparity, whole.valid, view, tensor.numpy()
    copies = [each.copy() for each in kept]
    for frame in frames[3:]:
        estimator(frame.left, frame.right)
    for each, before in zip(kept, copies, strict=True):
        np.testing.assert_array_equal(each, before)


def test_estimators_on_several_threads_leave_each_other_alone(frames):
    def play(_):
        own = StereoEstimator(device='cpu')
        return np.stack([own(frame.left, frame.right).disparity for frame in frames])

    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(play, range(3)))
    np.testing.assert_array_equal(together, [play(0)] * 3)


def test_a_frame_needs_no_helper_that_is_busy_elsewhere(estimator, frames):
    estimator.reset()
    expected, release = estimator(frames[0].left, frames[0].right), threading.Event()
    estimator.reset()
    released = [beside(release.wait, 60) for _ in range(CORES)]
    found = estimator(frames[0].left, frames[0].right)
    release.set()
    assert all(each() for each in released)
    np.testing.assert_array_equal(found.valid, expected.valid)


def test_a_view_of_one_row_or_column_reads_like_a_copy(estimator, frames):
    grey = to_grey(frames[0].left)
    for view in (grey[:1, :50], grey[0][:, None]):
        found = []
        for image in (view.copy(), view):
            estimator.reset()
            found.append([estimator(image, image).disparity for _ in range(3)])
        np.testing.assert_array_equal(*found)


def test_upsampling_is_bilinear_on_a_slope_and_learned_at_a_step():
    model, rng = load_model('sts-live', 'general'), torch.Generator().manual_seed(0)
    disparity = (10 + 0.3 * torch.arange(16.0) + 30 * (torch.arange(16) > 7)).expand(1, 1, 8, 16)
    sure, hidden = torch.full_like(disparity, 3), torch.rand(1, HIDDEN, 8, 16, generator=rng)
    image = 255 * torch.rand(1, 1, 32, 64, generator=rng)
    with torch.no_grad():
        found, learned = (
            model.convex_mix(*model.upsampler(disparity, sure, hidden, image, own))[0, 0]
            for own in (sure, None)
        )
    expected = nn.functional.interpolate(disparity, scale_factor=4, mode='bilinear')[0, 0]
    assert (learned - expected)[:, :30].abs().max() > 0.05
    expected[:, 30:34] = learned[:, 30:34]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize('threads', [1, 64])
def test_the_count_of_cores_changes_no_result(threads, estimator, frames, tmp_path):
    np.save(tmp_path / 'in.npy', [(frame.left, frame.right) for frame in frames[:2]])
    code = """
import cv2, numpy as np
cv2.getNumberOfCPUs = lambda: 7
from st_stereo_ros import StereoEstimator, beside
estimator = StereoEstimator(device='cpu')
np.save('out.npy', [estimator(*pair).disparity for pair in np.load('in.npy')])
print(beside.CORES)
"""
    environment = os.environ | {'NUMBA_NUM_THREADS': str(threads)}
    used = subprocess.check_output([sys.executable, '-c', code], cwd=tmp_path, env=environment)
    assert int(used) == min(threads, 7)
    estimator.reset()
    expected = [estimator(frame.left, frame.right).disparity for frame in frames[:2]]
    np.testing.assert_array_equal(np.load(tmp_path / 'out.npy'), expected)


@pytest.mark.parametrize(
    'part', ['encoder.patch', 'refiner.head', 'selector.head', 'tracker.search.4']
)
@pytest.mark.parametrize('factor', [1e30, np.nan])
@pytest.mark.filterwarnings('ignore::RuntimeWarning')
def test_diverged_weights_crash_nothing_and_leave_no_nan_valid(part, factor, frames):
    model = load_model('sts-live', 'general')
    model.get_submodule(part).weight.data.mul_(factor)
    runtime = CpuRuntime(model, CPU, 192, False)
    for frame in frames[:3]:
        disparity, _, valid = runtime.estimate(frame.left, frame.right, 0.74)
        assert np.isfinite(disparity[valid]).all()
    assert not (np.isnan(factor) and part.endswith('head') and valid.any())


def hoard(task, sizes, out):
    scratch = np.empty(sizes[task], np.float32)
    out[task] = scratch.ctypes.data


def test_a_task_that_finds_no_memory_is_an_error():
    call, out = Kernel(hoard), np.zeros(4, np.int64)
    call(4, np.array([1, 1, 1, 1]), out)
    assert out.all()
    with pytest.raises(MemoryError, match='no memory for a kernel'):
        call(4, np.array([1, 1, 1 << 58, 1]), out)


def test_a_change_of_size_that_fails_halfway_leaves_no_trace(frames, monkeypatch):
    own, frame = StereoEstimator(device='cpu'), frames[0]
    expected = own(frame.left, frame.right).disparity
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Winograd, '_tiles', lambda *_: 1 / 0)
        own(frame.left[:90, :90], frame.right[:90, :90])
    np.testing.assert_array_equal(own(frame.left, frame.right).disparity, expected)


def test_a_thin_image_counts_with_its_padding(estimator):
    with pytest.raises(StereoError, match='more than 16 megapixels'):
        estimator(*np.zeros((2, 1, 1_000_000), np.uint8))


def test_a_thread_may_outlive_the_main_one():
    code = """
import threading
import numpy as np
from st_stereo_ros import StereoEstimator
estimator, pair = StereoEstimator(device='cpu'), np.zeros((2, 8, 9), np.uint8)
estimator(*pair)
def late():
    threading.main_thread().join()
    print(estimator(*pair).valid.shape)
threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, '-c', code], capture_output=True, text=True)
    assert done.stdout.strip() == '(8, 9)', done.stderr


def test_the_second_process_compiles_exactly_what_frames_need(tmp_path):
    code = """
import numba, numpy as np
from st_stereo_ros import StereoEstimator
with numba.core.event.install_recorder('numba:compile') as compiled:
    StereoEstimator(device='cpu').warm_up(*np.zeros((2, 100, 200, 3), np.uint8))
print(*{event.data['dispatcher'].py_func.__name__ for _, event in compiled.buffer})
"""
    options = {'env': os.environ | {'NUMBA_CACHE_DIR': str(tmp_path)}, 'text': True}
    subprocess.check_output([sys.executable, '-m', 'st_stereo_ros.runtime.cpu'], **options)
    assert subprocess.check_output([sys.executable, '-c', code], **options).split() == []
