# A KITTI bag under `ros2 bag play`. Its image_raw is rectified already.
left_namespace: /kitti/camera_color_left
right_namespace: /kitti/camera_color_right
image: image_raw
optical_frame: camera_color_left
