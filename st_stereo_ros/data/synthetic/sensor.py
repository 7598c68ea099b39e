"""Turns rendered radiance into what an imperfect camera records."""

import dataclasses

import cv2
import numpy as np

from st_stereo_ros.data.synthetic.solids import log_uniform


@dataclasses.dataclass(frozen=True)
class Sensor:
    """One camera's faults. The defaults are those of a good camera."""

    gain: float = 1.0
    gamma: float = 0.9
    blur: float = 0.5  # Standard deviation in pixels.
    sharpen: float = 0.0
    noise: float = 1.0  # Grey levels at mid-grey.
    shading: tuple[float, float] = (0.0, 0.0)  # Change of gain across the width and the height.
    glare: float = 0.0  # Stray light, strongest where `shading` is brightest.
    black: float = 0.0  # What is taken off every value, which crushes shadows.
    smear: tuple[int, int] = (1, 1)  # Motion blur across and down, in pixels; both odd.

    def record(self, radiance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the uint8 image of float32 HxW or HxWx3 radiance."""
        height, width = radiance.shape[:2]
        across = np.linspace(-1, 1, width, dtype=np.float32) * self.shading[0]
        field = across + np.linspace(-1, 1, height, dtype=np.float32)[:, None] * self.shading[1]
        field = (1 + field).reshape(height, width, *[1] * (radiance.ndim - 2))
        image = cv2.GaussianBlur(radiance, (0, 0), self.blur) * (field * self.gain)
        if self.smear != (1, 1):
            image = cv2.blur(image, self.smear)
        if self.glare:
            image += self.glare * np.square(field * field)
        image = np.maximum(image, 1e-6) ** self.gamma
        if self.noise:
            grain = rng.standard_normal(image.shape, np.float32)
            image += grain * np.sqrt(image + 0.3) * (self.noise / 228)
        if self.sharpen:
            image += self.sharpen * (image - cv2.GaussianBlur(image, (0, 0), 1))
        return np.clip(image * 255 + (0.5 - 255 * self.black), 0, 255).astype(np.uint8)


def random_sensors(rng: np.random.Generator, mean_radiance: float) -> tuple[Sensor, Sensor]:
    """Return two cameras of one make, exposed for a scene, which differ as real ones do."""
    level = log_uniform(rng, 0.006, 0.25) if rng.random() < 0.15 else rng.uniform(0.25, 0.65)
    gamma, blur = rng.uniform(0.6, 1.6), float(log_uniform(rng, 0.3, 0.9))
    gain = float(level ** (1 / gamma) / mean_radiance)
    noise = float(log_uniform(rng, 0.3, 10 if rng.random() < 0.2 else 3))
    black = float(rng.random() < 0.2) * rng.uniform(0, 0.3) * float(level)
    across, down = rng.choice([1, 3, 5], 2, p=[0.92, 0.05, 0.03]).tolist()
    sharpen = float(rng.random() < 0.3) * rng.uniform(0, 1.2)
    mismatch = float(rng.choice([0.3, 1, 2.5], p=[0.4, 0.45, 0.15]))

    def sensor() -> Sensor:
        drift = np.exp(rng.normal(0, (0.08, 0.04, 0.13, 0.15)) * mismatch).tolist()
        return Sensor(
            gain=gain * drift[0],
            gamma=gamma * drift[1],
            blur=blur * drift[2],
            sharpen=sharpen,
            noise=noise * drift[3],
            shading=(rng.normal(0, 0.04 * mismatch), rng.normal(0, 0.03 * mismatch)),
            glare=float(rng.random() < 0.08) * rng.uniform(0, 0.25),
            black=black,
            smear=(across, down),
        )

    return sensor(), sensor()
