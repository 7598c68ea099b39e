"""The objectives that a recipe can name."""

from st_stereo_ros.training import interpolation, live, thesis

OBJECTIVES = live.OBJECTIVES | thesis.OBJECTIVES | interpolation.OBJECTIVES
