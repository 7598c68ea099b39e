"""Stereo benchmarks with ground truth, in the layouts that their owners distribute."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from st_stereo_ros.data import images
from st_stereo_ros.data.clips import Clip, kitti_odometry, tartanair
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_text


@dataclasses.dataclass(frozen=True)
class Case:
    """One scored pair, with the pairs that were recorded before it."""

    name: str
    pairs: list[tuple[Path, Path]]  # Oldest first; the last one is scored.
    truth_path: Path
    mask_path: Path | None = None  # 255 where the pixel is seen by both cameras.

    def truth(self) -> np.ndarray:
        """Return the float32 disparity, NaN at pixels that are not scored."""
        if self.mask_path is None:
            return images.read_kitti_disparity(self.truth_path)
        truth, mask = images.read_pfm(self.truth_path), images.read_image(self.mask_path)
        if mask.shape != truth.shape:
            raise StereoError(f'{self.mask_path} and {self.truth_path} differ in size')
        return np.where(mask == 255, truth, np.float32(np.nan))


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A set of cases, and the name of the error measure that its owners rank by."""

    name: str
    metric: str
    cases: Sequence[Case | Clip]


def find_benchmarks(folder: Path, split: Path | None = None, frames: int = 20) -> list[Benchmark]:
    """Return the benchmark in `folder`, or else those in its subfolders.

    Args:
        folder: A download of KITTI 2012, 2015 or odometry, Middlebury (MiddEval3), ETH3D two-view
            or TartanAir v2.
        split: A file that names the scenes to keep. KITTI 2015 defaults to its `val.txt`.
        frames: The most pairs to take from the start of each odometry or TartanAir recording.
    """
    if not folder.is_dir():
        raise StereoError(f'{folder} is not a folder')
    found = list(_benchmarks(folder, split, frames))
    if not found:
        children = filter(Path.is_dir, sorted(folder.iterdir()))
        found = [b for child in children for b in _benchmarks(child, split, frames)]
    if clips := tartanair(folder, frames):  # Each environment is a download, but all are one set.
        found.append(_select(Benchmark('TartanAir', 'D1', clips), split))
    if not found:
        raise StereoError(
            f'{folder} holds no benchmark: expected training/disp_noc_0 (KITTI 2015), '
            'training/disp_occ (KITTI 2012), poses and sequences (KITTI odometry), '
            'trainingQ (Middlebury), two_view_training (ETH3D), '
            'or P000 with both front images and depth (TartanAir v2)'
        )
    return found


def _benchmarks(root: Path, split: Path | None, frames: int) -> Iterator[Benchmark]:
    candidates = [
        Benchmark('KITTI 2015', 'D1', _kitti(root, 'disp_noc_0', 'image_2', 'image_3')),
        Benchmark('KITTI 2012', 'D1', _kitti(root, 'disp_occ', 'image_0', 'image_1')),
        Benchmark('KITTI odometry', 'D1', kitti_odometry(root, frames)),
        Benchmark('ETH3D', 'bad-1', _scenes(root / 'two_view_training')),
        *(
            Benchmark(f'Middlebury {size}', 'bad-2', _scenes(parent / f'training{size}'))
            for parent in (root, root / 'MiddEval3')
            for size in 'QHF'
        ),
    ]
    for benchmark in (b for b in candidates if b.cases):
        listing = split
        if listing is None and benchmark.name == 'KITTI 2015' and (root / 'val.txt').is_file():
            listing = root / 'val.txt'
        yield _select(benchmark, listing)


def _select(benchmark: Benchmark, listing: Path | None) -> Benchmark:
    if listing is None:
        return benchmark
    names = read_text(listing).split()
    cases = {case.name: case for case in benchmark.cases}
    if not names:
        raise StereoError(f'{listing} names no scene')
    if unknown := [name for name in names if name not in cases]:
        raise StereoError(
            f'{listing} names {unknown[0]!r}, for which {benchmark.name} has no ground truth; '
            f'names look like {next(iter(cases))!r}'
        )
    name = f'{benchmark.name} ({listing.name})'
    return Benchmark(name, benchmark.metric, [cases[name] for name in dict.fromkeys(names)])


def _kitti(root: Path, truth: str, left: str, right: str) -> list[Case]:
    cases = []
    for path in sorted((root / 'training' / truth).glob('[0-9]*_10.png')):
        scene, folder = path.name.removesuffix('_10.png'), path.parent.parent

        def pair(frame: int, scene: str = scene, folder: Path = folder) -> tuple[Path, Path]:
            name = f'{scene}_{frame:02}.png'
            return folder / left / name, folder / right / name

        first = 10
        while all(image.is_file() for image in pair(first - 1)):
            first -= 1
        frames = list(range(first, 11))
        if first == 10 and all(image.is_file() for image in pair(11)):
            frames = [11, 10]  # The basic download has no earlier frame, so play it backwards.
        cases.append(Case(scene, [pair(frame) for frame in frames], path))
    return cases


def _scenes(folder: Path) -> list[Case]:
    """Read Middlebury's layout. ETH3D's truth may be unpacked into a folder of its own."""
    cases = []
    for left in sorted(folder.glob('*/im0.png')):
        scene = left.parent
        for place in (scene, folder.with_name(f'{folder.name}_gt') / scene.name):
            if (truth := place / 'disp0GT.pfm').is_file():
                pairs = [(left, scene / 'im1.png')]
                cases.append(Case(scene.name, pairs, truth, place / 'mask0nocc.png'))
                break
    return cases
