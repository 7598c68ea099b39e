name: test

on: [push, pull_request]

permissions:
  contents: read

env:
  ROS_AUTOMATIC_DISCOVERY_RANGE: LOCALHOST

jobs:
  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: '3.11'
      - run: bash .ci/run

  colcon:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        distribution: [humble, jazzy, kilted]
    container:
      image: ros:${{ matrix.distribution }}
      options: --shm-size 512m
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/st_stereo_ros
      - name: Install
        run: |
          apt-get update && apt-get install -y python3-venv
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install -y --from-paths src --ignore-src
          python3 -m venv --system-site-packages venv && touch venv/COLCON_IGNORE
          venv/bin/pip install torch --index-url https://download.pytorch.org/whl/cpu
          # These distributions build cv_bridge against NumPy 1.
          venv/bin/pip install -r src/st_stereo_ros/requirements.txt 'numpy<2' pytest-timeout
      - name: Build and test
        run: |
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          venv/bin/python -m colcon build
          source install/setup.bash
          venv/bin/python -m colcon test --event-handlers console_direct+ --return-code-on-test-failure
