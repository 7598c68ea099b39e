"""The CUDA runtimes. On a CPU these run all of their logic but the recording of graphs."""

import gc
import shutil

import cv2
import numpy as np
import pytest
import torch

from st_stereo_ros.geometry import validity
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.runtime import graphs, mask, replay
from st_stereo_ros.runtime.cache import cache_folder
from st_stereo_ros.runtime.cuda import CudaRuntime
from st_stereo_ros.runtime.interpolation import CudaInterpolation
from st_stereo_ros.runtime.plain import PlainRuntime, prepare_image
from st_stereo_ros.weights import load_model

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a CUDA GPU')
devices = pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=needs_gpu)])


@devices
@pytest.mark.parametrize('accurate', [False, True])
def test_stereo_agrees_with_plain_torch(frames, device, accurate):
    fast, plain = (
        kind(load_model('sts-live', 'general'), torch.device(device), 96, accurate)
        for kind in (CudaRuntime, PlainRuntime)
    )
    results = []
    for index, frame in enumerate(frames[:4]):
        if index == 3:
            fast.reset()
            plain.reset()
        pair = frame.left[54:, :158], frame.right[54:, :158]
        pair = [to_grey(image) for image in pair] if index == 2 and not accurate else pair
        results.append([each.estimate(*pair, 0.74) for each in (fast, plain)])
    assert fast.name == replay.RECORDED
    for found, expected in results:
        assert np.quantile(np.abs(found[0] - expected[0]), 0.95) < 0.1
        assert (found[2] == expected[2]).mean() > 0.99 and expected[2].mean() > 0.4


@devices
def test_interpolation_agrees_with_plain_torch(frames, device):
    runtime = CudaInterpolation(load_model('dain-live', 'general'), torch.device(device), True)
    plain = load_model('dain-live', 'general')
    images = [frame.left[80:144, 40:104] for frame in frames[:3]]
    tracked = [runtime(*images[:2]), runtime(*images[1:])]
    for index, each in enumerate(tracked):  # The second pair must not disturb the first.
        image, flows = each.draw(0.25, True)()
        pair = torch.tensor(np.stack(images[index : index + 2])).permute(0, 3, 1, 2)[:, None]
        expected = plain(*pair, torch.full((1, 1, 1, 1), 0.25))
        assert np.abs(image - expected.image[0].permute(1, 2, 0).numpy()).mean() < 0.4
        assert np.abs(flows - expected.flows.numpy()).mean() < 0.02
    assert runtime.name == replay.RECORDED


@pytest.mark.parametrize('size', [(1, 1), (7, 90), (150, 421), (203, 330)])
def test_the_mask_is_the_hosts(size):
    rng = np.random.default_rng(size)

    def field(cell):
        coarse = rng.normal(size=np.add(size, cell) // cell).astype(np.float32)
        return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)

    views = [128 + field(3) * 30 * (field(150) > -0.4) for _ in range(2)]
    views[0][: size[0] // 3, 30:] = 128 + 80 * np.sign(np.sin(np.arange(size[1] - 30) * np.pi / 9))
    left, right = (view.clip(0, 255).astype(np.uint8) for view in views)
    disparity = np.abs(12 + 9 * field(40) + 12 * field(25).clip(0, 0.1) * 10)
    confidence = (0.85 + 0.25 * field(16)).clip(0.01, 1)
    model = load_model('sts-live', 'general')
    padded = (prepare_image(torch.tensor(view), model) for view in (left, right))
    measurable = mask.measurable(*padded, torch.tensor(disparity)).numpy()
    valid = mask.valid_pixels(torch.tensor(disparity), torch.tensor(confidence), 0.74, 32).numpy()
    expected = validity.plausible_pixels(disparity, 32)
    expected &= validity.confident_pixels(confidence, 0.74)
    assert (valid == expected).mean() > 0.98 and not (valid & ~expected).any()
    validity.doubt_blank_regions(validity.textures(left, right), disparity, confidence)
    assert (measurable == (confidence > 0)).mean() > 0.999
    assert size[0] < 100 or 0.1 < measurable.mean() < 0.7


def small_replay(device='cpu', **options):
    torch.manual_seed(0)
    model = torch.nn.Conv2d(1, 2, 3).to(device).requires_grad_(False)
    image = np.random.default_rng(0).random((1, 1, 8, 8), np.float32)
    models = model, replay.halved(model)
    run = replay.Replay(lambda m, x: [m(x).float().tanh()], models, [image], [0.01], **options)
    (found,) = run.fetch(*run(2 * image))
    expected = model(2 * torch.tensor(image, device=device)).tanh().cpu()
    np.testing.assert_allclose(found, expected, atol=0.01)
    return run


@pytest.mark.parametrize('fault', ['differs', 'failed'])
def test_a_faulty_fast_path_is_logged_and_not_used(monkeypatch, caplog, fault):
    def fail(*_):
        raise RuntimeError('cannot record')

    if fault == 'failed':
        monkeypatch.setattr(graphs, 'capture', fail)
    else:
        monkeypatch.setattr(replay, 'halved', lambda _: torch.nn.Conv2d(1, 2, 3))
    assert small_replay().name == replay.PLAIN and f'as that {fault}' in caplog.text


@devices
@pytest.mark.skipif(not shutil.which('g++'), reason='needs a C++ compiler')
def test_kernels_are_compiled(device, monkeypatch):
    monkeypatch.setenv('TORCHINDUCTOR_CACHE_DIR', str(cache_folder() / 'kernels'))
    assert small_replay(device, compile_kernels=True).name == replay.COMPILED


def test_without_a_compiler_the_recorded_graph_serves(monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError('no compiler\nand a long story')

    monkeypatch.setattr(replay, '_compiled', lambda _: fail)
    assert small_replay(compile_kernels=True).name == replay.RECORDED
    assert caplog.messages[-1].endswith('as that failed: no compiler')


@needs_gpu
def test_kept_results_stay_right_and_pin_little_memory():
    run = small_replay('cuda')
    kept = [run.fetch(*run(np.full((1, 1, 8, 8), n / 9, np.float32)))[0] for n in range(40)]
    assert len({each.sum() for each in kept}) == 40
    assert sum(torch.from_numpy(each).is_pinned() for each in kept) <= 16
    kept.clear()
    gc.collect()
    assert torch.from_numpy(run.fetch(*run(np.ones((1, 1, 8, 8), np.float32)))[0]).is_pinned()
