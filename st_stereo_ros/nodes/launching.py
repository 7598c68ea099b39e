"""What the launch files share. It needs `launch` and `launch_ros`, but none of pip's packages."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, Shutdown
from launch.launch_context import LaunchContext
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_yaml
from st_stereo_ros.settings import (
    InterpolationNodeSettings,
    PlayerSettings,
    Setting,
    StereoNodeSettings,
)

_PACKAGE = 'st_stereo_ros'
_STEREO = list(StereoNodeSettings.describe())
_PLAYER = list(PlayerSettings.describe())
_INTERPOLATION = list(InterpolationNodeSettings.describe())
_SHARED_ARGUMENTS = {
    'namespace': ('', 'The namespace of the nodes and their topics.'),
    'params_file': ('', 'A ROS parameter file for the node. Launch arguments win over it.'),
    'use_sim_time': ('false', 'Take the time from /clock.'),
}
_RVIZ = {'rviz': ('false', 'Show image, disparity and cloud in RViz 2.')}
_CAMERA_ARGUMENTS = {
    'preset': ('', "A camera's topics: kitti, oak_d, realsense, zed, or a file like theirs."),
    'left_namespace': ('', 'Where the left camera publishes. Default: left.'),
    'right_namespace': ('', 'Where the right camera publishes. Default: right.'),
    'image': ('', 'The image topic in both of those. Default: image_rect.'),
    'optical_frame': ('', "The left image's frame, for RViz. Default: frame_id, if that is set."),
}
_CAMERA_DEFAULTS = {
    'left_namespace': 'left',
    'right_namespace': 'right',
    'image': 'image_rect',
    'optical_frame': PlayerSettings.frame_id,
}


def _config(*names: str) -> Path:
    return Path(get_package_share_directory(_PACKAGE), 'config', *names)


def _declare(arguments: dict[str, tuple[str, str]], settings: Iterable[Setting]) -> list[Any]:
    """Declare arguments. One for a setting is empty unless given, so that a file can set it."""
    optional = {s.name: ('', f'{s.description} Default: {s.default!r}.') for s in settings}
    return [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in (_SHARED_ARGUMENTS | arguments | optional).items()
    ]


def camera_arguments() -> list[Any]:
    """Return the arguments that `camera_nodes` reads."""
    return _declare(_RVIZ | _CAMERA_ARGUMENTS, _STEREO)


def replay_arguments() -> list[Any]:
    """Return the arguments that `replay_nodes` reads, except `source`."""
    return _declare(_RVIZ, (s for s in _PLAYER + _STEREO if s.name != 'source'))


def interpolation_arguments() -> list[Any]:
    """Return the arguments that `interpolation_nodes` reads."""
    arguments = {
        name: _CAMERA_ARGUMENTS[name] for name in _CAMERA_ARGUMENTS if 'frame' not in name
    }
    image = (
        "The image topic. Default: image; in stereo mode, image_rect in each camera's namespace."
    )
    return _declare(arguments | {'image': ('', image)}, _INTERPOLATION)


def interpolation_nodes(context: LaunchContext) -> list[Any]:
    """Return the interpolation node on one image topic, or on a stereo camera's."""
    given = context.launch_configurations
    image = PurePosixPath(given['image'] or 'image')
    single = [('image', str(image)), ('camera_info', str(image.with_name('camera_info')))]
    parameters = _all_parameters(given, _INTERPOLATION)
    # An absolute topic is a single camera's, and has no place in a namespace.
    stereo = [] if image.is_absolute() else _camera(given)[1]
    return [_node('interpolation_node', given, parameters, single + stereo)]


def camera_nodes(context: LaunchContext) -> list[Any]:
    """Return the stereo node on a camera's topics."""
    return _stereo_nodes(context.launch_configurations, *_camera(context.launch_configurations))


def _camera(given: dict[str, str]) -> tuple[str, list]:
    """Return a stereo camera's optical frame, and the remappings to its topics."""
    camera = dict(_CAMERA_DEFAULTS)
    if preset := given['preset']:
        shipped = {path.stem: path for path in sorted(_config('presets').glob('*.yaml'))}
        path = shipped.get(preset, Path(preset).expanduser())
        if not path.is_file():
            raise StereoError(f'preset must be a file or one of {", ".join(shipped)}: {preset!r}')
        camera |= read_yaml(path)
        if unknown := camera.keys() - _CAMERA_DEFAULTS.keys():
            raise StereoError(
                f'{path}: {min(unknown)} is not one of {", ".join(_CAMERA_DEFAULTS)}'
            )
    camera['optical_frame'] = given.get('frame_id') or camera['optical_frame']
    camera |= {name: given[name] for name in _CAMERA_DEFAULTS if given.get(name)}
    remappings = [
        (f'{side}/{ours}', f'{camera[f"{side}_namespace"].rstrip("/")}/{theirs}')
        for side in ('left', 'right')
        for ours, theirs in (('image_rect', camera['image']), ('camera_info', 'camera_info'))
    ]
    return camera['optical_frame'], remappings


def replay_nodes(context: LaunchContext) -> list[Any]:
    """Return the player, which loops unless told not to, and the stereo node."""
    given = dict(context.launch_configurations)
    given['loop'] = given['loop'] or 'true'
    player = _node('player_node', given, [_parameters(given, _PLAYER)])
    given['calibration'] = ''  # The player sends it on as CameraInfo.
    return [player, *_stereo_nodes(given, given['frame_id'] or PlayerSettings.frame_id, [])]


def _all_parameters(given: dict[str, str], settings: list[Setting]) -> list:
    files = [Path(given['params_file']).expanduser()] if given['params_file'] else []
    if files and not files[0].is_file():  # launch_ros would only warn, and go on with defaults.
        raise StereoError(f'params_file {files[0]} is not a file')
    return [*files, _parameters(given, settings) | _clock(given)]


def _clock(given: dict[str, str]) -> dict[str, Any]:
    return {'use_sim_time': _typed('use_sim_time', given['use_sim_time'], bool)}


def _stereo_nodes(given: dict[str, str], frame: str, remappings: list) -> list[Any]:
    nodes = [_node('stereo_node', given, _all_parameters(given, _STEREO), remappings)]
    if _typed('rviz', given['rviz'], bool):
        # An upright child of the optical frame cannot clash with a robot's own TF tree.
        upright = ['--qx', '0.5', '--qy', '-0.5', '--qz', '0.5', '--qw', '0.5']
        frames = ['--frame-id', frame, '--child-frame-id', 'stereo_view']
        tools = [
            ('tf2_ros', 'static_transform_publisher', upright + frames, []),
            ('rviz2', 'rviz2', ['-d', str(_config('stereo.rviz'))], remappings),
        ]
        nodes += [
            Node(
                package=package,
                executable=executable,
                namespace=given['namespace'],
                arguments=arguments,
                parameters=[_clock(given)],
                remappings=topics,
            )
            for package, executable, arguments, topics in tools
        ]
    return nodes


def _node(name: str, given: dict[str, str], parameters: list, remappings: Any = None) -> Node:
    def end_launch_on_failure(event: Any, _: LaunchContext) -> Any:
        return Shutdown(reason=f'{name} failed') if event.returncode else None

    return Node(
        package=_PACKAGE,
        executable=name,
        name=name,
        namespace=given['namespace'],
        parameters=parameters,
        remappings=remappings,
        output='screen',
        on_exit=end_launch_on_failure,
    )


def _parameters(given: dict[str, str], settings: list[Setting]) -> dict[str, Any]:
    return {
        s.name: _typed(s.name, given[s.name], type(s.default))
        for s in settings
        if given.get(s.name)
    }


def _typed(name: str, text: str, kind: type) -> Any:
    if kind is str:
        return ParameterValue(text, value_type=str)  # Otherwise it would be read as YAML.
    try:
        return {'true': True, 'false': False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise StereoError(f'{name} must be of type {kind.__name__}, not {text!r}') from None
