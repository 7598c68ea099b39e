# Merge this into the robot's Nav2 parameters. TF must link base_link to the camera's frame.
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      rolling_window: true
      width: 12
      height: 12
      resolution: 0.1
      # Space that the camera has not seen stays unknown, instead of counting as free.
      track_unknown_space: true
      plugins: [voxel_layer, inflation_layer]
      voxel_layer:
        plugin: nav2_costmap_2d::VoxelLayer
        z_resolution: 0.125
        z_voxels: 16
        max_obstacle_height: 2.0
        observation_sources: obstacles free_space
        obstacles:
          topic: /points2/sparse
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: 0.15  # Above the noise of the floor.
          max_obstacle_height: 2.0
          obstacle_max_range: 5.0
          expected_update_rate: 1.0  # Seconds without a cloud after which the costmap is stale.
        free_space:  # Rays to the floor clear cells too.
          topic: /points2/sparse
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -0.3
          max_obstacle_height: 2.0
          raytrace_max_range: 6.0
          raytrace_min_range: 0.5  # Set this to the blind zone that stereo_node logs.
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.55
