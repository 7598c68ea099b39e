"""Fills the cache with every kernel, from the last that a frame needs to the first.

A process that finds the cache empty starts this on another core, and the two meet halfway.
"""

import gc

import numpy as np
import torch

from st_stereo_ros.models.live import StsLive
from st_stereo_ros.runtime.cpu import CpuRuntime, kernels

if __name__ == '__main__':
    gc.freeze()
    image = np.zeros((8, 8), np.uint8)
    with kernels.rehearsal(), np.errstate(all='ignore'):
        runtime = CpuRuntime(StsLive(), torch.device('cpu'), 32, False)
        for _ in range(2):
            runtime.estimate(image, image, 0.5)
