"""Opens any kind of recording."""

from pathlib import Path

from st_stereo_ros.data.folders import open_folder
from st_stereo_ros.data.recording import Recording
from st_stereo_ros.errors import StereoError


def open_recording(source: str, left_topic: str = '', calibration: str = '') -> Recording:
    """Open a bag or a folder; an empty `source` is the built-in drive, rendered in advance."""
    path = Path(source).expanduser()
    if source and not path.exists():
        raise StereoError(f'{path} does not exist')
    if source and (path.is_file() or (path / 'metadata.yaml').is_file()):
        from st_stereo_ros.data.bags import StereoBag

        return StereoBag(path, left_topic, Path(calibration).expanduser() if calibration else None)
    if left_topic or calibration:
        raise StereoError('left_topic and calibration are for bags; a folder brings its own')
    if source:
        return open_folder(path)
    from st_stereo_ros.data.synthetic.drive import GeneratedDrive

    return list(GeneratedDrive())
