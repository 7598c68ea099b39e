"""A settings object as ROS parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from st_stereo_ros.errors import StereoError
from st_stereo_ros.settings import Setting, Settings

Group = TypeVar('Group', bound=Settings)


def bind_parameters(node: Node, kind: type[Group], apply: Callable[[Group], None]) -> None:
    """Declare every field, and call `apply` now and on each change.

    `apply` rejects settings by raising `StereoError`, and must then have changed nothing.
    """
    names = [setting.name for setting in kind.describe()]
    values = {setting.name: _declare(node, setting) for setting in kind.describe()}
    current = kind(**values)
    apply(current)

    def on_change(parameters: list[Parameter]) -> SetParametersResult:
        nonlocal current
        changes = {each.name: each.value for each in parameters if each.name in names}
        try:
            if changes:
                wanted = dataclasses.replace(current, **changes)
                apply(wanted)
                current = wanted
        except (StereoError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_change)


def _declare(node: Node, setting: Setting) -> Any:
    # Dynamic typing lets `max_depth:=20` mean 20.0; the settings check types themselves.
    descriptor = ParameterDescriptor(
        description=setting.description,
        additional_constraints=' or '.join(setting.choices),
        read_only=not setting.live,
        dynamic_typing=True,
    )
    if setting.limits:
        low, high = setting.limits
        if isinstance(setting.default, int):
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    try:
        return node.declare_parameter(setting.name, setting.default, descriptor).value
    except ParameterException as error:
        raise StereoError(str(error)) from None
