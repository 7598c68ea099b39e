"""The built-in drive: a generated street, for trying the package without a camera."""

from collections.abc import Iterator

import numpy as np

from st_stereo_ros.data.recording import StereoFrame
from st_stereo_ros.data.synthetic.layouts import street
from st_stereo_ros.data.synthetic.scene import Camera, Scene
from st_stereo_ros.data.synthetic.sensor import Sensor
from st_stereo_ros.data.synthetic.solids import daylight
from st_stereo_ros.geometry.calibration import Size, StereoCalibration
from st_stereo_ros.geometry.rig import StereoRig

START = 1_000_000_000  # The first stamp; ROS takes a stamp of zero to mean "the latest".
PERIOD = 100_000_000  # Nanoseconds between frames.
_SENSORS = (Sensor(gain=1.25), Sensor(gain=1.18, blur=0.55, noise=1.2))


class GeneratedDrive:
    """A drive at 5 m/s and 10 Hz, with a 0.5 m baseline. `size` is width and height."""

    def __init__(self, size: Size = (640, 256), frames: int = 40, seed: int = 3) -> None:
        rng = np.random.default_rng((seed, 2))  # Training draws from streams 0 and 1.
        width, height = size
        self.rig = rig = StereoRig(0.65 * width, 0.65 * width, width / 2, 0.47 * height, 0.5)
        self._calibration = StereoCalibration.from_rig(rig, size)
        camera = Camera(
            size=(height, width),
            focal=rig.fx,
            centre=(rig.cx, rig.cy),
            baseline=rig.baseline,
            rotation=np.array([0, -0.04, 0]),
            velocity=np.array([0, 0, 0.5]),
            spin=np.array([0, 0.08 / frames, 0]),
        )
        solids = street(rng, camera.focal, height=1.6, length=70 + frames / 2)
        # Training wants every colour on everything; people expect a muted street, and asphalt.
        solids['colour'] = 0.45 * solids['colour'] + 0.55 * solids['colour'].mean(1, keepdims=True)
        solids['colour'][:3] = [(0.27, 0.27, 0.29), (0.42, 0.4, 0.37), (0.3, 0.38, 0.22)]
        self._scene = Scene(solids, daylight(rng, 14 / camera.focal), camera)
        self._frames = frames

    def __iter__(self) -> Iterator[StereoFrame]:
        return map(self.frame, range(self._frames))

    def frame(self, index: int) -> StereoFrame:
        """Render one frame."""
        rng = np.random.default_rng(index)
        left, right = (
            sensor.record(self._scene.view(index, right=bool(side)).radiance, rng)
            for side, sensor in enumerate(_SENSORS)
        )
        return StereoFrame(START + index * PERIOD, left, right, self._calibration)

    def truth(self, index: int) -> np.ndarray:
        """Return a frame's exact disparity, NaN where the right camera cannot see the point."""
        view = self._scene.view(index)
        occluded = view.motion_to(self._scene.view(index, right=True)).occluded
        return np.where(occluded, np.float32('nan'), view.disparity)
