"""A moving 3D scene and its stereo camera, rendered with exact truth at any time.

Time is counted in frames. Axes are optical: x right, y down, z forward; lengths are metres.
"""

import dataclasses
import functools

import numpy as np

from st_stereo_ros.data.synthetic import raycast
from st_stereo_ros.data.synthetic.textures import texture_bank

# Where an edge pixel is sampled besides its centre.
_SUBPIXELS = np.array([[-0.4, -0.2], [-0.2, 0.4], [0.2, -0.4], [0.4, 0.2]])


def rotation_matrices(vectors: np.ndarray) -> np.ndarray:
    """Convert ...x3 rotation vectors to ...x3x3 matrices."""
    angle = np.linalg.norm(vectors, axis=-1)[..., None, None] + 1e-12
    cross = np.cross(np.eye(3), vectors[..., None, :]) / angle
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


@dataclasses.dataclass(frozen=True)
class Camera:
    """A stereo camera that starts at the world's origin. Rates are per frame."""

    size: tuple[int, int]  # Height, width.
    focal: float
    centre: tuple[float, float]
    baseline: float
    rotation: np.ndarray
    velocity: np.ndarray
    spin: np.ndarray
    row_error: float = 0.0  # Pixels by which the right image sits too low.

    def pose(self, time: float) -> np.ndarray:
        """Return the left camera's 4x4 camera-to-world transform."""
        pose = np.eye(4)
        pose[:3, :3] = rotation_matrices(self.spin * time) @ rotation_matrices(self.rotation)
        pose[:3, 3] = self.velocity * time
        return pose


@dataclasses.dataclass(frozen=True)
class Motion:
    """Where each pixel's surface point is in another view."""

    flow: np.ndarray  # HxWx2, pixels.
    disparity_change: np.ndarray  # HxW, pixels.
    occluded: np.ndarray  # HxW: hidden there, or outside the image.


@dataclasses.dataclass(frozen=True)
class Scene:
    """Solids (`raycast.SOLID`), one light (`raycast.LIGHT`) and a camera."""

    solids: np.ndarray
    light: np.ndarray
    camera: Camera
    textures: int = 0  # The seed of the texture bank.

    def view(self, time: float = 0.0, *, right: bool = False) -> 'View':
        """Return what one camera sees at any time, whole or between frames."""
        return View(self, time, right)


class View:
    """One camera at one time. Each result is computed when first asked for."""

    def __init__(self, scene: Scene, time: float, right: bool) -> None:
        self._camera = camera = scene.camera
        self.pose = camera.pose(time)
        self.pose[:3, 3] += self.pose[:3, 0] * camera.baseline * right
        column, row = camera.centre
        self._lens = np.array([camera.focal, column, row + camera.row_error * right])
        self._solids = solids = scene.solids.copy()
        turned = rotation_matrices(solids['spin'] * time) @ rotation_matrices(solids['rotation'])
        from_world = turned.transpose(0, 2, 1)
        offset = self.pose[:3, 3] - solids['position'] - solids['velocity'] * time
        solids['axes'] = from_world @ self.pose[:3, :3]
        solids['eye'] = (from_world @ offset[..., None])[..., 0]
        self._light = scene.light.copy()
        self._light['sun'] = self._light['sun'] @ self.pose[:3, :3]
        self._light['to_world'] = self.pose[:3]
        self._light['projector'] = (scene.light['projector'] - right) * camera.baseline
        self._bank = texture_bank(scene.textures)

    def depth_at(self, pixels: np.ndarray) -> np.ndarray:
        """Return the depth at Nx2 places (u, v) inside the image; `raycast.FAR` for sky."""
        return self._cast(pixels)[0]

    @functools.cached_property
    def disparity(self) -> np.ndarray:
        """The float32 HxW disparity at pixel centres; practically zero for sky."""
        return self._to_disparity(self._hits[0])

    @functools.cached_property
    def radiance(self) -> np.ndarray:
        """The float32 HxWx3 RGB image before any camera fault; 1 is about white."""
        pixels = _pixel_centres(self._camera.size)
        radiance = self._shade(pixels, self._hits)
        solid = self._hits[1].reshape(self._camera.size)
        padded = np.pad(solid, 1, 'edge')
        edge = (solid != padded[1:-1, :-2]) | (solid != padded[1:-1, 2:])
        edges = np.flatnonzero(edge | (solid != padded[:-2, 1:-1]) | (solid != padded[2:, 1:-1]))
        extra = (pixels[edges] + _SUBPIXELS[:, None]).reshape(-1, 2)
        samples = self._shade(extra, self._cast(extra)).reshape(len(_SUBPIXELS), -1, 3)
        radiance[edges] = (radiance[edges] + samples.sum(0)) / (len(_SUBPIXELS) + 1)
        return radiance.reshape(*self._camera.size, 3)

    def motion_to(self, other: 'View') -> Motion:
        """Follow each pixel into another view of the scene: another time, camera or both."""
        size = self._camera.size
        pixels, (depth, solid) = _pixel_centres(size), self._hits
        back = other._solids['axes'].transpose(0, 2, 1)
        shifts = back @ (self._solids['eye'] - other._solids['eye'])[..., None]
        moves = np.concatenate([back @ self._solids['axes'], shifts], 2)
        sky = (np.linalg.inv(other.pose) @ self.pose)[None, :3]  # Solid -1 is the last row.
        rays = (pixels - self._lens[1:]) / self._lens[0]
        points = np.column_stack([rays * depth[:, None], depth, np.ones_like(depth)])
        points = np.einsum('nij,nj->ni', np.concatenate([moves, sky])[solid], points)
        distance = np.maximum(points[:, 2], 1e-3)
        landed = points[:, :2] / distance[:, None] * other._lens[0] + other._lens[1:]
        inside = np.clip(landed, -0.5, (size[1] - 0.5, size[0] - 0.5))
        hidden = other.depth_at(inside) < np.minimum(distance, raycast.FAR) * 0.999
        occluded = (inside != landed).any(1) | hidden
        return Motion(
            flow=(landed - pixels).astype(np.float32).reshape(*size, 2),
            disparity_change=self._to_disparity(distance) - self.disparity,
            occluded=occluded.reshape(size),
        )

    @functools.cached_property
    def _hits(self) -> tuple[np.ndarray, np.ndarray]:
        return self._cast(_pixel_centres(self._camera.size))

    def _cast(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return raycast.cast(self._solids, self._bank, self._lens, pixels, self._camera.size)

    def _shade(self, pixels: np.ndarray, hits: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        radiance = raycast.shade(self._solids, self._bank, self._lens, pixels, hits, self._light)
        clear = np.append(self._solids['clear'], 0).astype(np.float32)[hits[1]]  # Sky is -1.
        if len(through := np.flatnonzero(clear)):
            behind = self._solids[self._solids['clear'] == 0], self._bank, self._lens
            hits = raycast.cast(*behind, pixels[through], self._camera.size)
            seen = raycast.shade(*behind, pixels[through], hits, self._light)
            radiance[through] += clear[through, None] * (seen - radiance[through])
        return radiance

    def _to_disparity(self, depth: np.ndarray) -> np.ndarray:
        disparity = self._camera.focal * self._camera.baseline / depth
        return disparity.astype(np.float32).reshape(self._camera.size)


@functools.lru_cache(maxsize=4)
def _pixel_centres(size: tuple[int, int]) -> np.ndarray:
    return np.indices(size, np.float64)[::-1].reshape(2, -1).T.copy()
