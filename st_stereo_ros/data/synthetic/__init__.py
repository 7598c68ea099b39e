"""Generated stereo video with exact truth."""
