"""Stereo video with true camera poses: TartanAir v2 and KITTI odometry."""

import dataclasses
import itertools
from pathlib import Path

import cv2
import numpy as np

from st_stereo_ros.data.calibration_files import read_calibration
from st_stereo_ros.data.images import _decode, read_image
from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_text
from st_stereo_ros.geometry.rig import StereoRig

_TARTANAIR_RIG = StereoRig(fx=320, fy=320, cx=319.5, cy=319.5, baseline=0.25)
_TRAJECTORIES = ('P[0-9]*', '*/P[0-9]*', '*/Data_*/P[0-9]*', '*/*/Data_*/P[0-9]*')


@dataclasses.dataclass(frozen=True)
class Clip:
    """Consecutive pairs. All but the first are scored."""

    name: str
    pairs: list[tuple[Path, Path]]
    rig: StereoRig
    poses: np.ndarray  # Nx4x4, from the left camera's optical axes to the world.
    depth_paths: list[Path] = dataclasses.field(default_factory=list)
    flow_paths: list[Path] = dataclasses.field(default_factory=list)

    def truth(self, frame: int = -1) -> np.ndarray | None:
        """Return a frame's float32 disparity, if the set has any."""
        if not self.depth_paths:
            return None
        stored = _read_packed(self.depth_paths[frame], 'uint8', 4)
        depth = stored.view('<f4')[..., 0]
        return self.rig.fx * self.rig.baseline / np.where(depth > 0, depth, np.float32(np.nan))

    def flow(self, frame: int) -> np.ndarray | None:
        """Return the HxWx2 flow into a frame from the one before, NaN where the point is lost."""
        if not self.flow_paths:
            return None
        stored = _read_packed(self.flow_paths[frame - 1], 'uint16', 3)
        return np.where(stored[..., 2:] == 0, stored[..., :2] / np.float32(64) - 512, np.nan)

    def motion(self, frame: int) -> np.ndarray:
        """Return the 4x4 transform of still points into a frame from the one before."""
        return np.linalg.pinv(self.poses[frame]) @ self.poses[frame - 1]


def kitti_odometry(root: Path, frames: int) -> list[Clip]:
    """Return the first `frames` pairs of each sequence that has poses."""
    clips = []
    for path in sorted([*root.glob('poses/*.txt'), *root.glob('dataset/poses/*.txt')]):
        sequence = path.parent.parent / 'sequences' / path.stem
        first = 0 if (sequence / 'image_0').is_dir() else 2  # The poses are camera 0's.
        lefts = sorted(sequence.glob(f'image_{first}/{"[0-9]" * 6}.png'))[:frames]
        if len(lefts) < 2:
            continue
        pairs = [(left, sequence / f'image_{first + 1}' / left.name) for left in lefts]
        poses = np.tile(np.eye(4), (len(lefts), 1, 1))
        poses[:, :3] = _rows(path, [left.stem for left in lefts], 12).reshape(-1, 3, 4)
        calibration = min(sequence.glob('calib*.txt'), default=sequence / 'calib.txt')
        height, width = read_image(lefts[0]).shape[:2]
        rig = read_calibration(calibration, colour=first == 2).rig((width, height))
        clips.append(Clip(path.stem, pairs, rig, poses))
    return clips


def tartanair(root: Path, frames: int) -> list[Clip]:
    """Return the first `frames` pairs of each trajectory that has both front views and depth."""
    clips = []
    for folder in (root, *sorted(path for each in _TRAJECTORIES for path in root.glob(each))):
        files = {
            number: (
                left,
                folder / f'image_rcam_front/{number}_rcam_front.png',
                folder / f'depth_lcam_front/{number}_lcam_front_depth.png',
            )
            for left in sorted(folder.glob('image_lcam_front/*_lcam_front.png'))[:frames]
            if (number := left.name.removesuffix('_lcam_front.png')).isdecimal()
        }
        numbers = [number for number, paths in files.items() if all(map(Path.is_file, paths))]
        if len(numbers) < 2:
            continue
        steps = itertools.pairwise(numbers)
        flows = [folder / f'flow_lcam_front/{old}_{new}_flow.png' for old, new in steps]
        clips.append(
            Clip(
                name='/'.join(folder.relative_to(root).parts) or root.resolve().name,
                pairs=[files[number][:2] for number in numbers],
                rig=_TARTANAIR_RIG,
                poses=np.stack(
                    [*map(_from_ned, _rows(folder / 'pose_lcam_front.txt', numbers, 7))]
                ),
                depth_paths=[files[number][2] for number in numbers],
                flow_paths=flows if all(map(Path.is_file, flows)) else [],
            )
        )
    return clips


def _from_ned(row: np.ndarray) -> np.ndarray:
    """Turn a position and an xyzw quaternion, with x forward and z down, into an optical pose."""
    pose, axis = np.eye(4), row[[4, 5, 3]]
    sine = max(float(np.linalg.norm(axis)), 1e-12)
    pose[:3, :3] = cv2.Rodrigues(axis / sine * 2 * np.arctan2(sine, row[6]))[0]
    pose[:3, 3] = row[[1, 2, 0]]
    return pose


def _rows(path: Path, frames: list[str], length: int) -> np.ndarray:
    """Read the lines of numbered frames from a file that covers the whole recording."""
    lines, rows = read_text(path).splitlines(), []
    for frame in map(int, frames):
        try:
            rows.append(np.asarray_chkfinite(lines[frame].split(), float).reshape(length))
        except (IndexError, ValueError):
            raise StereoError(f'{path} needs {length} numbers on line {frame + 1}') from None
    return np.stack(rows)


def _read_packed(path: Path, kind: str, channels: int) -> np.ndarray:
    stored = _decode(path, cv2.IMREAD_UNCHANGED)
    if stored.dtype != kind or stored.shape[2:] != (channels,):
        raise StereoError(f'{path} must have {channels} channels of {kind}, as in TartanAir v2')
    return stored
