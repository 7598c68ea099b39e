# depthai_ros_driver, set to publish both rectified mono images.
left_namespace: /oak/left
right_namespace: /oak/right
image: image_rect
optical_frame: oak_left_camera_optical_frame
