"""Interpolation benchmarks in their owners' layouts: two frames, and the true one between."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from st_stereo_ros.data.clips import Clip, tartanair
from st_stereo_ros.data.folders import find_recordings, list_images
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_text


@dataclasses.dataclass(frozen=True)
class Triplet:
    """Three frames in order, and what reads each one's true disparity, if there is any."""

    name: str
    images: list[Path]
    disparities: list[Callable[[], np.ndarray | None]] = dataclasses.field(default_factory=list)


TripletSet = tuple[str, list[Triplet]]


def find_triplets(folder: Path, frames: int = 20) -> list[TripletSet]:
    """Return the sets in a folder, or else in its subfolders. Clips give their first `frames`."""
    if not folder.is_dir():
        raise StereoError(f'{folder} is not a folder')
    found = _sets(folder, frames)
    if not found:
        found = [each for child in sorted(folder.glob('*/')) for each in _sets(child, frames)]
    if not found:
        raise StereoError(
            f'{folder} holds no triplets: expected other-data and other-gt-interp (Middlebury), '
            'folders with frame_01_gt.png (UCF101), tri_testlist.txt (Vimeo90K), TartanAir v2, '
            'or three or more frames'
        )
    return found


def _sets(root: Path, frames: int) -> list[TripletSet]:
    named = {
        'Middlebury': list(_middlebury(root)),
        'UCF101': [
            Triplet(p.parent.name, [p.with_name('frame_00.png'), p, p.with_name('frame_02.png')])
            for p in sorted(root.glob('*/frame_01_gt.png'))
        ],
        'Vimeo90K': list(_vimeo(root)),
        'TartanAir': [each for clip in tartanair(root, frames) for each in _with_depth(clip)],
    }
    if found := [(name, triplets) for name, triplets in named.items() if triplets]:
        return found
    lefts = [layout[0] for layout in find_recordings(root).values()]
    sequences = [list_images(each)[:frames] for each in lefts or [root]]
    triplets = [
        Triplet(str(images[i + 1].relative_to(root)), images[i : i + 3])
        for images in sequences
        for i in range(len(images) - 2)
    ]
    return [(root.resolve().name, triplets)] if triplets else []


def _middlebury(root: Path) -> Iterator[Triplet]:
    for truth in sorted(root.glob('other-gt-interp/*/frame10i11.png')):
        scene = root / 'other-data' / truth.parent.name
        yield Triplet(scene.name, [scene / 'frame10.png', truth, scene / 'frame11.png'])


def _vimeo(root: Path) -> Iterator[Triplet]:
    if (listing := root / 'tri_testlist.txt').is_file():
        # The test download keeps whole triplets in `target`, and the full one in `sequences`.
        folder = root / ('sequences' if (root / 'sequences').is_dir() else 'target')
        for name in read_text(listing).split():
            yield Triplet(name, [folder / name / f'im{n}.png' for n in (1, 2, 3)])


def _with_depth(clip: Clip) -> Iterator[Triplet]:
    for start in range(len(clip.pairs) - 2):
        three = range(start, start + 3)
        truths = [functools.partial(clip.truth, i) for i in three]
        yield Triplet(f'{clip.name}/{start + 1}', [clip.pairs[i][0] for i in three], [*truths])
