# zed_wrapper. Where it publishes left/color/rect/image instead, add color/rect to both
# namespaces and use image:=image.
left_namespace: /zed/zed_node/left
right_namespace: /zed/zed_node/right
image: image_rect_color
optical_frame: zed_left_camera_optical_frame
