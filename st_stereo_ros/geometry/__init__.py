"""Cameras, masks and point clouds, in NumPy and OpenCV."""
