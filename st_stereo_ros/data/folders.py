"""Recordings as image files: KITTI raw, odometry and scene flow, EuRoC, and plain pairs."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from st_stereo_ros.data.calibration_files import GivenCalibration, read_calibration
from st_stereo_ros.data.images import IMAGE_SUFFIXES, read_image
from st_stereo_ros.data.recording import PERIOD, SECOND, UNCALIBRATED, Source, StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import natural_order, read_text
from st_stereo_ros.geometry.calibration import StereoCalibration

_SCENE_FRAME = re.compile(r'(\d{6})_(\d\d)')  # How KITTI's benchmarks name their images.
_SCENE_SECONDS = 100  # Scenes lie so far apart that none becomes the next one's history.
_Details = tuple[list[int], list[Path]]  # Each frame's stamp, and where its calibration should be.


class ImageFolders(Source):
    """Pairs of image files.

    Attributes:
        folders: Where the left and the right images are.
        names: The left images' file names.
    """

    def __init__(self, left: Path, right: Path, given: GivenCalibration | None = None) -> None:
        """Take two images or two folders of them, as a recording at 10 Hz."""
        self.paths, self._given = (left, right), given
        self._pairs, self.unpaired = _pair(left, right) if left.is_dir() else ([(left, right)], 0)
        self.folders = tuple(path.parent for path in self._pairs[0])
        self.count, self.names = len(self._pairs), [path.name for path, _ in self._pairs]
        self._stamps = _plain_stamps([path.stem for path, _ in self._pairs])
        self._calibrations = [UNCALIBRATED] * self.count
        self.why_uncalibrated = '' if given else 'plain images hold no calibration'

    @property
    def calibration(self) -> StereoCalibration:
        """The first frame's calibration."""
        self.require_calibration()
        return next(iter(self)).calibration

    def describe(self, stamps: list[int], files: list[Path], *, colour: bool, raw: bool) -> None:
        """Give each frame its stamp and its calibration file, which need not exist."""
        self._stamps, self.raw = stamps, raw
        if self._given:
            return
        missing = next((file for file in files if not file.exists()), None)
        self.why_uncalibrated = f'{missing} is missing' if missing else ''
        if not missing:
            read = functools.cache(functools.partial(read_calibration, colour=colour))
            self._calibrations = list(map(read, files))

    def __iter__(self) -> Iterator[StereoFrame]:
        for pair, stamp, own in zip(self._pairs, self._stamps, self._calibrations, strict=True):
            left, right = map(read_image, pair)
            calibration = self._given(left) if self._given else own
            yield StereoFrame(stamp, left, right, calibration, pair[0].stem)


def list_images(folder: Path) -> list[Path]:
    """Return a folder's image files, in the order of the numbers in their names."""
    files = (path for path in folder.iterdir() if not path.name.startswith('.'))
    return sorted((f for f in files if f.suffix.lower() in IMAGE_SUFFIXES), key=natural_order)


def _last_number(path: Path) -> str:
    return (re.findall(r'\d+', path.stem) or [path.stem])[-1]


def _pair(left: Path, right: Path) -> tuple[list[tuple[Path, Path]], int]:
    """Pair by name, or else by the number in it; never by position. Count the leftovers too."""
    sides = list_images(left), list_images(right)
    for key in (lambda path: path.stem, _last_number):
        lefts, rights = ({key(path): path for path in side} for side in sides)
        pairs = [(path, rights[name]) for name, path in lefts.items() if name in rights]
        if pairs and len(lefts) + len(rights) == sum(map(len, sides)):
            return pairs, len(lefts) + len(rights) - 2 * len(pairs)
    raise StereoError(f'{left} and {right} have no images that pair one to one by name or number')


def _plain_stamps(names: list[str]) -> list[int]:
    # ROS takes a stamp of zero to mean "the latest".
    scenes = [match for name in names if (match := _SCENE_FRAME.fullmatch(name))]
    if len(scenes) == len(names):
        return [(1 + int(s[1]) * _SCENE_SECONDS) * SECOND + int(s[2]) * PERIOD for s in scenes]
    return [SECOND + index * PERIOD for index in range(len(names))]


def _numbers(folder: Path, names: list[str]) -> list[int]:
    if odd := next((name for name in names if not name.isdecimal()), None):
        raise StereoError(f'{folder} should hold numbered frames only, but has {odd!r}')
    return list(map(int, names))


def _kitti_raw(drive: Path, left: Path, names: list[str]) -> _Details:
    if drive.name.endswith('_extract'):
        raise StereoError(f"{drive} is not rectified; use KITTI's synced+rectified download")
    places = [place / 'calib_cam_to_cam.txt' for place in (drive, drive.resolve().parent)]

    def stamp(line: str) -> int:
        return int(np.datetime64(line or 'blank', 'ns').astype(np.int64))

    stamps = _stamps(left.parent / 'timestamps.txt', _numbers(left, names), stamp)
    return stamps, [next(filter(Path.is_file, places), places[1])] * len(names)


def _kitti_scenes_or_odometry(root: Path, left: Path, names: list[str]) -> _Details:
    if all(map(_SCENE_FRAME.fullmatch, names)):
        folder = root / ('calib' if (root / 'calib').is_dir() else 'calib_cam_to_cam')
        return _plain_stamps(names), [folder / f'{name[:6]}.txt' for name in names]
    times, numbers = root / 'times.txt', _numbers(left, names)
    stamps = [number * PERIOD for number in numbers]
    if times.exists():
        stamps = _stamps(times, numbers, lambda line: round(float(line) * SECOND))
    calibration = min(root.glob('calib*.txt'), default=root / 'calib.txt')
    return [stamp + SECOND for stamp in stamps], [calibration] * len(names)


def _euroc(root: Path, left: Path, names: list[str]) -> _Details:
    file = root / 'cam0/sensor.yaml'
    return _numbers(left, names), [root if file.exists() else file] * len(names)


def _stamps(path: Path, numbers: list[int], parse: Callable[[str], int]) -> list[int]:
    lines, stamps = read_text(path).splitlines(), []
    for number in numbers:
        try:
            stamps.append(parse(lines[number].strip()))
        except (IndexError, ValueError, OverflowError):
            raise StereoError(f'{path} has no time on line {number + 1}') from None
    return stamps


# The two folders, whether they are in colour, and what describes their frames.
_LAYOUTS: list[tuple[str, str, bool, Callable[[Path, Path, list[str]], _Details] | None]] = [
    ('image_02/data', 'image_03/data', True, _kitti_raw),
    ('image_00/data', 'image_01/data', False, _kitti_raw),
    ('image_2', 'image_3', True, _kitti_scenes_or_odometry),
    ('image_0', 'image_1', False, _kitti_scenes_or_odometry),
    ('colored_0', 'colored_1', True, _kitti_scenes_or_odometry),
    ('cam0/data', 'cam1/data', False, _euroc),
    ('left', 'right', True, None),
]


def find_recordings(folder: Path) -> dict[Path, tuple]:
    """Return the layout of each recording in a folder, or up to two levels below it."""
    return {
        root: (root / left, root / right, colour, details)
        for root in (folder, *sorted(folder.glob('*/')), *sorted(folder.glob('*/*/')))
        for left, right, colour, details in reversed(_LAYOUTS)  # So the first that fits wins.
        if (root / left).is_dir() and (root / right).is_dir()
    }


def open_folder(folder: Path, given: GivenCalibration | None = None) -> ImageFolders:
    """Open a recording's folder, or one up to two levels above it that holds no other."""
    if not (found := find_recordings(folder)):
        raise StereoError(
            f'{folder} holds no bag, KITTI or EuRoC recording, or folders named left and right'
        )
    if len(found) > 1 and folder not in found:
        raise StereoError(f'{folder} holds several drives; name one: {", ".join(map(str, found))}')
    root, (left, right, colour, details) = next(iter(found.items()))
    source = ImageFolders(left, right, given)
    if details:
        stems = [Path(name).stem for name in source.names]
        source.describe(*details(root, left, stems), colour=colour, raw=details is _euroc)
    return source
