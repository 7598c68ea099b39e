# realsense2_camera, started with enable_infra1:=true enable_infra2:=true.
left_namespace: /camera/camera/infra1
right_namespace: /camera/camera/infra2
image: image_rect_raw
optical_frame: camera_infra1_optical_frame
