# A starting point for params_file. docs/node.md lists every parameter.
/**:
  ros__parameters:
    quality: auto
    device: auto
    disparity_range: 192
    scale: 1.0
    rectify: false
    depth_encoding: 32FC1
    voxel_size: 0.1
    sparse_range: 15.0
