"""A rectified stereo camera, and the way from disparity to metres."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from st_stereo_ros.errors import StereoError
from st_stereo_ros.geometry.images import masked

_BASELINES = (0.005, 10.0)  # Metres. Outside this, the units are wrong.


@dataclasses.dataclass(frozen=True)
class StereoRig:
    """Focal lengths and principal points in pixels, and the baseline in metres."""

    fx: float
    fy: float
    cx: float
    cy: float
    baseline: float
    centre_offset: float = 0.0  # The left principal point's column less the right one's.

    @classmethod
    def from_projections(cls, left: ArrayLike, right: ArrayLike) -> 'StereoRig':
        """Read two 3x4 projection matrices, refusing those that cannot give right metres."""
        p, q = (np.asarray(matrix, float).reshape(3, 4) for matrix in (left, right))
        if not (np.isfinite([p, q]).all() and min(p[0, 0], p[1, 1], q[0, 0], q[1, 1]) > 0):
            raise StereoError('P has no positive, finite focal length; calibrate the cameras')
        shared = ([0, 1, 1], [0, 1, 2])
        if not np.allclose(p[shared], q[shared], rtol=0, atol=0.5):
            raise StereoError(
                'fx, fy or cy differ between the left and right P, so the pair is not rectified; '
                'calibrate the cameras as a stereo pair'
            )
        baseline = float((p[0, 3] - q[0, 3]) / p[0, 0])
        if not _BASELINES[0] <= baseline <= _BASELINES[1]:
            cause = 'the cameras are swapped, or ' if baseline < 0 else ''
            raise StereoError(
                f'the calibration gives a baseline of {baseline:.4g} m: {cause}the right '
                "camera's P[3] is not -fx * baseline in metres"
            )
        fx, fy, cx, cy = p[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        return cls(fx, fy, cx, cy, baseline, float(p[0, 2] - q[0, 2]))

    def projections(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the left and right 3x4 projection matrices, with the left camera as origin."""
        left = np.array([[self.fx, 0, self.cx, 0], [0, self.fy, self.cy, 0], [0, 0, 1, 0]], float)
        right = left.copy()
        right[0, 2:] = self.cx - self.centre_offset, -self.fx * self.baseline
        return left, right

    def depth(self, disparity: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Return float32 metres, NaN where not `valid`, from disparity that is 0 at infinity."""
        depth = masked(disparity, valid, np.nan)
        return np.divide(np.float32(self.fx * self.baseline), depth, depth)
