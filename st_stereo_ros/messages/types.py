"""The two families of message classes: rclpy's for the nodes, and rosbags' for files.

Each is imported on first use, so that files need no ROS.
"""

import array
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

Maker = Callable[..., Any]  # Takes a name such as 'sensor_msgs/msg/Image', and every field.


def ros_type(name: str) -> type:
    """Return rclpy's class of this name."""
    package, _, kind = name.rpartition('/')
    return getattr(importlib.import_module(package.replace('/', '.')), kind)


@functools.cache
def typestore(ros1: bool = False) -> Any:
    """Return rosbags' classes. Those in use here are the same in every ROS 2 release."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)


def for_node(kind: str, /, **fields: Any) -> Any:
    """Make an rclpy message."""
    message = ros_type(kind)()
    for name, value in fields.items():
        if isinstance(value, np.ndarray) and isinstance(
            field := getattr(message, name), array.array
        ):
            field.frombytes(value.view(np.uint8).data)  # Assigning would check and copy it again.
        else:
            setattr(message, name, value)
    return message


def for_bag(kind: str, /, **fields: Any) -> Any:
    """Make a rosbags message, which shares the memory of its arrays."""
    return typestore().types[kind](**fields)


def give_data(message: Any, size: int) -> np.ndarray:
    """Give a message without data so many bytes, and return them to be filled in."""
    if not isinstance(data := message.data, array.array):
        message.data = np.empty(size, np.uint8)
        return message.data
    data.append(0)
    data *= size
    return np.frombuffer(data, np.uint8)


def maker_of(message: Any) -> Maker:
    """Return what makes messages of the same family as this one."""
    return for_bag if hasattr(message, '__msgtype__') else for_node
