"""The objectives that a recipe can name."""

from st_stereo_ros.training import experiment, interpolation, live, thesis

OBJECTIVES = live.OBJECTIVES | thesis.OBJECTIVES | experiment.OBJECTIVES | interpolation.OBJECTIVES
