"""Pictures of where a model is wrong."""

import re
from pathlib import Path

import cv2
import numpy as np

from st_stereo_ros.data.benchmarks import Benchmark, Case
from st_stereo_ros.data.clips import Clip
from st_stereo_ros.errors import StereoError
from st_stereo_ros.evaluation.metrics import is_wrong
from st_stereo_ros.geometry.images import colourise, to_rgb
from st_stereo_ros.stream.estimator import StereoResult

_ERROR_LIMIT = 6  # Pixels, at the bright end of the scale.
_CAPTION = 20  # Rows.
# Unscored; then right and wrong among invalid pixels; then the same among valid ones.
_VERDICTS = np.array([(0, 0, 0), (40, 70, 150), (230, 200, 60), (150, 150, 150), (255, 0, 0)])


def map_path(folder: Path, benchmark: Benchmark, case: Case | Clip) -> Path:
    """Return where a case's picture goes."""
    return folder / '-'.join(re.findall(r'\w+', benchmark.name.lower())) / f'{case.name}.png'


def check_map_paths(folder: Path, benchmarks: list[Benchmark], overwrite: bool) -> None:
    """Refuse, before any work, to write over a picture."""
    paths: set[Path] = set()
    for path in (map_path(folder, each, case) for each in benchmarks for case in each.cases):
        if path in paths:
            raise StereoError(f'two scenes would both be drawn to {path}; evaluate them apart')
        if path.exists() and not overwrite:
            raise StereoError(f'{path} exists; choose another folder, or add --overwrite')
        paths.add(path)
    folder.mkdir(parents=True, exist_ok=True)


def draw_errors(
    image: np.ndarray, results: dict[str, StereoResult], truth: np.ndarray | None, metric: str
) -> np.ndarray:
    """Return RGB with a column for each result: image, disparity, error, and valid but wrong.

    Without truth, the valid disparity takes the place of the last two.
    """
    limit = max(*(float(np.quantile(each.disparity, 0.999)) for each in results.values()), 1)
    columns = []
    for name, result in results.items():
        dense = colourise(result.disparity, np.ones_like(result.valid), limit)
        panels = {name: to_rgb(image), f'disparity, to {limit:.0f} px': dense}
        if truth is None:
            panels['valid disparity'] = dense * result.valid[..., None]
        else:
            known = ~np.isnan(truth)
            error = np.nan_to_num(np.abs(result.disparity - truth))
            shade = cv2.convertScaleAbs(error, alpha=255 / _ERROR_LIMIT)
            heat = cv2.applyColorMap(shade, cv2.COLORMAP_VIRIDIS)[..., ::-1]
            panels[f'error, to {_ERROR_LIMIT} px'] = heat * known[..., None]
            verdict = known * (1 + is_wrong(result.disparity, truth, metric) + 2 * result.valid)
            panels[f'red: valid and wrong by {metric}'] = _VERDICTS[verdict].astype(np.uint8)
        columns.append(np.vstack([_captioned(*panel) for panel in panels.items()]))
    return np.hstack(columns)


def _captioned(text: str, panel: np.ndarray) -> np.ndarray:
    panel = cv2.copyMakeBorder(panel, _CAPTION, 0, 0, 0, cv2.BORDER_CONSTANT)
    return cv2.putText(panel, text, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255))
