"""Disparity error measures."""

import numpy as np


def disparity_errors(estimate: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Compare disparities of one shape wherever the truth is not NaN.

    Returns:
        `EPE`, the mean error in pixels; `bad-N`, the percentage over N px; and `D1`, the
        percentage over both 3 px and 5%. An estimate that is NaN counts as wrong.
    """
    known = ~np.isnan(truth)
    truth = truth[known]
    error = np.nan_to_num(np.abs(estimate[known] - truth), nan=np.inf)
    per_pixel = {
        'EPE': error,
        'D1': 100 * ((error > 3) & (error > 0.05 * truth)),
        **{f'bad-{limit}': 100 * (error > limit) for limit in (1, 2, 3)},
    }
    return {name: float(v.mean()) if v.size else np.nan for name, v in per_pixel.items()}
