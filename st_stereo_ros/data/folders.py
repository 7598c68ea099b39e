"""Recordings as folders of images: KITTI raw, KITTI odometry and EuRoC."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from st_stereo_ros.data.calibration_files import read_calibration
from st_stereo_ros.data.images import read_image
from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_text
from st_stereo_ros.geometry.calibration import StereoCalibration

_KITTI_PERIOD = 100_000_000  # Nanoseconds, for sequences that come without times.txt.
_SECOND = 1_000_000_000


@dataclasses.dataclass(frozen=True)
class ImageFolders:
    """Reads frames as they are asked for."""

    folders: tuple[Path, Path]
    names: list[str]
    stamps: list[int]
    calibration: StereoCalibration

    def __iter__(self) -> Iterator[StereoFrame]:
        for name, stamp in zip(self.names, self.stamps, strict=True):
            left, right = (read_image(folder / name) for folder in self.folders)
            yield StereoFrame(stamp, left, right, self.calibration)


_Details = tuple[list[int], StereoCalibration]


def _kitti_raw(drive: Path, left: Path, numbers: list[int], colour: bool) -> _Details:
    if drive.name.endswith('_extract'):
        raise StereoError(f"{drive} is not rectified; use KITTI's synced+rectified download")
    places = [place / 'calib_cam_to_cam.txt' for place in (drive, drive.absolute().parent)]
    calibration = next(filter(Path.is_file, places), None)
    if calibration is None:
        raise StereoError(f"{places[1]} is missing; unpack that day's calibration download")

    def stamp(line: str) -> int:
        return int(np.datetime64(line or 'blank', 'ns').astype(np.int64))

    stamps = _stamps(left.parent / 'timestamps.txt', numbers, stamp)
    return stamps, read_calibration(calibration, colour=colour)


def _kitti_odometry(sequence: Path, left: Path, numbers: list[int], colour: bool) -> _Details:
    times = sequence / 'times.txt'
    stamps = [number * _KITTI_PERIOD for number in numbers]
    if times.exists():
        stamps = _stamps(times, numbers, lambda line: round(float(line) * _SECOND))
    calibration = min(sequence.glob('calib*.txt'), default=sequence / 'calib.txt')
    # ROS takes a stamp of zero to mean "the latest".
    return [stamp + _SECOND for stamp in stamps], read_calibration(calibration, colour=colour)


def _euroc(root: Path, left: Path, numbers: list[int]) -> _Details:
    return numbers, read_calibration(root)


def _stamps(path: Path, numbers: list[int], parse: Callable[[str], int]) -> list[int]:
    lines, stamps = read_text(path).splitlines(), []
    for number in numbers:
        try:
            stamps.append(parse(lines[number].strip()))
        except (IndexError, ValueError, OverflowError):
            raise StereoError(f'{path} has no time on line {number + 1}') from None
    return stamps


_LAYOUTS: list[tuple[str, str, Callable[[Path, Path, list[int]], _Details]]] = [
    ('image_02/data', 'image_03/data', functools.partial(_kitti_raw, colour=True)),
    ('image_00/data', 'image_01/data', functools.partial(_kitti_raw, colour=False)),
    ('image_2', 'image_3', functools.partial(_kitti_odometry, colour=True)),
    ('image_0', 'image_1', functools.partial(_kitti_odometry, colour=False)),
    ('cam0/data', 'cam1/data', _euroc),
]


def open_folder(folder: Path) -> ImageFolders:
    """Open a recording's folder, or one up to two levels above it that holds no other."""
    found = {
        root: (root / left, root / right, details)
        for root in (folder, *sorted(folder.glob('*')), *sorted(folder.glob('*/*')))
        for left, right, details in reversed(_LAYOUTS)  # So the first that fits wins.
        if (root / left).is_dir() and (root / right).is_dir()
    }
    if not found:
        raise StereoError(
            f'{folder} holds no bag, KITTI raw or odometry drive, or EuRoC recording'
        )
    if len(found) > 1:
        raise StereoError(f'{folder} holds several drives; name one: {", ".join(map(str, found))}')
    root, (left, right, details) = found.popitem()
    sides = [{p.stem for p in side.glob('*.png') if p.stem.isdecimal()} for side in (left, right)]
    stems = sorted(sides[0] & sides[1], key=int)
    if not stems:
        raise StereoError(f'{root} has no numbered PNG frame that both cameras recorded')
    names = [f'{stem}.png' for stem in stems]
    return ImageFolders((left, right), names, *details(root, left, list(map(int, stems))))
