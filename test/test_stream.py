"""Pairing, decoding, masks and clouds."""

import threading
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from samples import ENCODINGS, compressed, image

from st_stereo_ros.data.benchmarks import find_benchmarks
from st_stereo_ros.data.images import read_image
from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.alignment import check_alignment
from st_stereo_ros.geometry.cloud import thin_cloud
from st_stereo_ros.geometry.images import to_grey
from st_stereo_ros.geometry.near import find_too_close, match_thumbnails
from st_stereo_ros.geometry.validity import (
    confident_pixels,
    doubt_blank_regions,
    plausible_pixels,
    textures,
)
from st_stereo_ros.messages import decode
from st_stereo_ros.stream.newest import NewestOnlyWorker
from st_stereo_ros.stream.pairing import Pairer

SMOOTH = cv2.resize(np.random.default_rng(0).integers(30, 226, (3, 4, 3), np.uint8), (64, 48))


@pytest.mark.parametrize('seed', range(40))
def test_pairing_finds_every_pair_and_never_a_neighbour(seed):
    rng = np.random.default_rng(seed)
    period, lag = 10**9 // rng.choice([5, 10, 30, 90, 200]), rng.uniform(-2.5, 2.5)
    pairer, found, expected = Pairer(rng.choice([None, 10**9])), [], []
    for _ in range(2):  # The bag loops.
        kept = rng.random((50, 2)) > 0.15
        expected += [(n, n) for n in range(50) if kept[n].all()]
        for n, side in sorted(np.argwhere(kept).tolist(), key=lambda e: e[0] + lag * e[1]):
            stamp = int(n * period + side * rng.integers(-600_000, 600_000))
            found += filter(None, [pairer.add(side, stamp, n)])
    assert found == expected


def test_the_worker_skips_to_the_newest_job():
    done, started, release, last = [], threading.Event(), threading.Event(), threading.Event()

    def work(job):
        started.set()
        release.wait()
        done.append(job)
        if job == 3:
            last.set()

    worker = NewestOnlyWorker(work)
    worker.submit(0)
    started.wait()
    assert [worker.submit(job) for job in (1, 2, 3)] == [False, True, True]
    release.set()
    assert last.wait(10) and worker.close(10) and done == [0, 3]


@pytest.mark.parametrize('encoding', ENCODINGS)
def test_every_encoding_gives_the_picture_back(encoding):
    for bits, padding, big_endian in ((16, 0, False), (12, 3, True), (10, 8, False)):
        message = image(SMOOTH, encoding, bits=bits, padding=padding, big_endian=big_endian)
        found, _ = decode.PairDecoder()(message, message)
        expected = to_grey(SMOOTH) if 'mono' in encoding or 'C1' in encoding else SMOOTH
        assert np.abs(found.astype(int) - expected).mean() < (
            3 if 'y' in encoding or 'v' in encoding else 1e-9
        )


def test_a_dark_frame_keeps_the_streams_bit_depth():
    decoder = decode.PairDecoder()
    for rgb in (SMOOTH, SMOOTH // 8):
        message = image(rgb, 'rgb16', bits=12)
        np.testing.assert_array_equal(decoder(message, message)[0], rgb)


def test_compressed_images():
    message = SimpleNamespace(format='png', data=compressed(SMOOTH))
    np.testing.assert_array_equal(decode.PairDecoder()(message, message)[1], SMOOTH)
    for data, reason in (
        (b'', 'not JPEG'),
        (message.data[:200], 'damaged'),
        (compressed(np.zeros((4100, 4100), np.uint8)), '16 megapixels'),
    ):
        with pytest.raises(StereoError, match=reason):
            decode.PairDecoder()(message, SimpleNamespace(format='png', data=data))


def test_mangled_headers_raise_only_clear_errors():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        message = image(SMOOTH[:4, :4], rng.choice(ENCODINGS))
        for field in rng.choice(['height', 'width', 'step'], 2):
            setattr(message, field, int(rng.choice([0, 1, 2, 3, 4, 8, 12, 2**32 - 1])))
        try:
            assert decode.PairDecoder()(message, message)[0].shape[:2] == (
                message.height,
                message.width,
            )
        except StereoError:
            refused += 1
    assert 1000 < refused < 1500


def test_the_mask_drops_flying_pixels_but_keeps_poles_and_slopes():
    disparity = np.full((20, 100), 10, np.float32) + np.arange(20, dtype=np.float32)[:, None] / 2
    disparity[:, 60:62], disparity[:, 70], disparity[:, 71:] = 45, 33, 50
    valid = plausible_pixels(disparity, 192)
    assert np.flatnonzero(~valid[0]).tolist() == [*range(10), 70]
    assert valid[:, 20:70].all() and not valid[:, 70].any()


def test_the_mask_drops_confident_specks_but_not_poles():
    confidence = np.zeros((201, 303), np.float32)
    confidence[50:62, 50:62] = confidence[30:190, 201:209] = 1
    valid = confident_pixels(confidence, 0.5)
    assert not valid[:, :100].any() and valid[30:190, 201:209].all()


def test_the_mask_drops_the_doubtful_rim_of_what_matches_nothing():
    confidence = np.full((200, 300), 0.8, np.float32)
    confidence[60:140, 120:160] = 0.05
    valid = confident_pixels(confidence, 0.5)
    assert not valid[52:148, 112:168].any() and valid[:, 168:].all()


def test_detail_that_the_match_lacks_is_doubted():
    rng = np.random.default_rng(0)
    right = rng.integers(100, 108, (200, 300), np.uint8)
    left, disparity = np.roll(right, 8, 1), np.full(right.shape, 8, np.float32)
    left[60:140, 120:160] = rng.integers(0, 256, (20, 10), np.uint8).repeat(4, 0).repeat(4, 1)
    confidence = np.ones_like(disparity)
    doubt_blank_regions(textures(left, right), disparity, confidence)
    assert not confidence[60:140, 120:160].any() and confidence[:, 180:].all()


@pytest.mark.parametrize('period', [9, 23, 40, 50.5, 90])
def test_exact_stripes_are_doubted_and_other_texture_is_not(period):
    rng = np.random.default_rng(0)
    image = cv2.GaussianBlur(rng.uniform(0, 255, (130, 900)), (0, 0), 1)
    image[:, 300:700] = 110 + 50 * np.tanh(3 * np.sin(2 * np.pi * np.arange(400) / period))
    image = (image + rng.normal(0, 1.5, image.shape)).astype(np.uint8)
    confidence = np.ones(image.shape, np.float32)
    doubt_blank_regions(textures(image, image), 0 * confidence, confidence)
    assert not confidence[:, 320:660].any() and confidence[:, :220].all()


@pytest.mark.parametrize('seed', range(5))
def test_thinning_keeps_one_real_point_per_voxel(seed):
    rng = np.random.default_rng(seed)
    cloud = rng.uniform((-3, -3, 0, 0), (3, 3, 6, 1), (60, 50, 4)).astype(np.float32)
    cloud[rng.random((60, 50)) < 0.2, :3] = np.nan
    near = cloud[np.linalg.norm(cloud[..., :3], axis=2) <= 4]
    thin = thin_cloud(cloud, 0.5, 4)
    assert set(map(tuple, thin)) <= set(map(tuple, near))
    assert sorted(map(tuple, thin[:, :3] // 0.5)) == sorted(set(map(tuple, near[:, :3] // 0.5)))
    assert thin_cloud(cloud * np.nan, 0.5, 4).shape == (0, 4)


def test_real_pairs_are_sound_and_nothing_in_them_is_too_close(data):
    for benchmark in find_benchmarks(data):
        for case in benchmark.cases:
            left, right = map(read_image, case.pairs[-1])
            assert check_alignment(left, right, 0), case.name
            near = match_thumbnails(left, right, 186)
            assert near is None or find_too_close(near, np.zeros(left.shape[:2], bool)) is None
            with pytest.raises(StereoError, match='swapped'):
                check_alignment(right, left, 0)
            with pytest.raises(StereoError, match='not rectified'):
                check_alignment(left[:-5], right[5:], 0)
