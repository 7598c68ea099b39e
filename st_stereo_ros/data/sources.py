"""Opens any kind of recording."""

from pathlib import Path

from st_stereo_ros.data.calibration_files import GivenCalibration
from st_stereo_ros.data.folders import ImageFolders, find_recordings, list_images, open_folder
from st_stereo_ros.data.images import IMAGE_SUFFIXES
from st_stereo_ros.data.recording import Recording, Source
from st_stereo_ros.data.videos import VIDEO_SUFFIXES, SideBySideVideo
from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import CalibrationSettings


def open_recording(source: str, left_topic: str = '', calibration: str = '') -> Recording:
    """Open a calibrated recording; an empty `source` is the built-in drive, rendered at once."""
    if source:
        given = GivenCalibration(CalibrationSettings(calibration))
        opened = open_source((Path(source).expanduser(),), given, left_topic)
        opened.require_calibration()
        return opened
    if left_topic or calibration:
        raise StereoError('left_topic and calibration need a source')
    from st_stereo_ros.data.synthetic.drive import GeneratedDrive

    return list(GeneratedDrive())


def is_bag(path: Path) -> bool:
    """Return whether a path has the looks of a bag. One that is cut short has no metadata."""
    if path.is_dir():
        return any(any(path.glob(name)) for name in ('metadata.yaml', '*.mcap', '*.db3'))
    return path.name.endswith(('.bag', '.bag.active', '.mcap', '.db3'))


def is_one_view(path: Path) -> bool:
    """Return whether a path is an image, or a folder of images that is no recording itself."""
    if not path.is_dir():
        return path.suffix.lower() in IMAGE_SUFFIXES
    return bool(list_images(path)) and not is_bag(path) and not find_recordings(path)


def open_source(
    paths: tuple[Path, ...],
    given: GivenCalibration | None = None,
    left_topic: str = '',
    right_topic: str = '',
    tolerance: int | None = None,
) -> Source:
    """Open a recording, with or without a calibration.

    Args:
        paths: A bag, a folder or a video; or a left and a right image, or folders of them.
        given: Takes the place of the recording's own calibration.
        left_topic: Chooses among a bag's cameras.
        right_topic: Its partner, if the names do not tell.
        tolerance: How many nanoseconds the stamps of a bag's pair may differ, or None to choose.
    """
    path = paths[0]
    for each in paths:
        if not each.exists():
            raise StereoError(f'{each} does not exist')
    if is_bag(path):
        from st_stereo_ros.data.bags import StereoBag  # Folders need none of its libraries.

        return StereoBag(path, left_topic, given, right_topic, tolerance)
    if left_topic or right_topic:
        raise StereoError(f'{path} is not a bag, so it has no topics to choose from')
    if len(paths) == 2:
        if path.is_dir() != paths[1].is_dir() or path.samefile(paths[1]):
            raise StereoError('left and right must be two images, or two folders of images')
        return ImageFolders(path, paths[1], given)
    if is_one_view(path):
        raise StereoError(f'{path} holds one view; give the left one and then the right one')
    if path.is_dir():
        return open_folder(path, given)
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        videos = ', '.join(VIDEO_SUFFIXES)
        raise StereoError(f'{path} is neither a bag (.bag, .mcap, .db3) nor a video ({videos})')
    return SideBySideVideo(path, given)
