"""The build, for both pip and colcon."""

import sys
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = 'st_stereo_ros'
ROS_WHEELS = ('rclpy[fastrtps]', 'stereo-msgs', 'diagnostic-msgs', 'std-srvs')
THESIS = ['matplotlib', 'scipy']
EXPORT = ['onnx', 'onnxruntime']
HAS_ROS_WHEELS = 'sys_platform == "linux" and platform_machine == "x86_64"'

data_files = [
    ('share/ament_index/resource_index/packages', [f'resource/{NAME}']),
    (f'share/{NAME}', ['package.xml']),
    (f'share/{NAME}/launch', glob('launch/*.py')),
    (f'share/{NAME}/config', [*glob('config/*.*'), f'{NAME}/nodes/fastdds.xml']),
    (f'share/{NAME}/config/presets', glob('config/presets/*.yaml')),
]
if 'bdist_wheel' in sys.argv:  # colcon writes these itself; see setup.cfg.
    data_files.append((f'lib/{NAME}', glob('libexec/*')))

setup(
    name=NAME,
    version='0.1.0',
    description='Space-time stereo depth for ROS 2',
    license='Apache-2.0',
    python_requires='>=3.10',
    packages=find_packages(include=[f'{NAME}*']),
    package_data={
        NAME: ['py.typed', 'nodes/*.xml', 'training/recipes/*.yaml', 'weights/*.safetensors']
    },
    data_files=data_files,
    install_requires=Path(__file__).resolve().with_name('requirements.txt').read_text().split(),
    extras_require={
        'ros': [f'ros-jazzy-{name}; {HAS_ROS_WHEELS}' for name in ROS_WHEELS],
        'export': EXPORT,
        'thesis': [*THESIS, 'torchvision'],
        'dev': [
            *EXPORT,
            *THESIS,
            'mypy',
            'pytest',
            'pytest-timeout',
            'ruff',
            'types-PyYAML',
            'types-tqdm',
        ],
        'test': ['pytest'],  # colcon looks here to choose the test runner.
    },
    entry_points={
        'console_scripts': [
            f'stereo_node = {NAME}.nodes.main:stereo_node',
            f'interpolation_node = {NAME}.nodes.main:interpolation_node',
            f'player_node = {NAME}.nodes.main:player_node',
            f'st-stereo = {NAME}.cli:main',
        ]
    },
    zip_safe=False,
)
