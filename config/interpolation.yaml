# A starting point for params_file. docs/node.md lists every parameter.
/**:
  ros__parameters:
    factor: 2
    stereo: false
    quality: auto
    device: auto
