"""File access that the whole package shares."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from st_stereo_ros.errors import StereoError

_MAX_TEXT_BYTES = 16_000_000


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only once it is wholly written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f'.{os.getpid()}.{path.name}')
    try:
        yield temporary
        with temporary.open('rb') as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    """Write a file whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def natural_order(path: Path) -> list:
    """Return a key that sorts `frame_9` before `frame_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r'(\d+)', path.name))]


def read_text(path: Path) -> str:
    """Return a small UTF-8 file's text, with or without a byte-order mark."""
    if not path.is_file():
        raise StereoError(f'{path} is not a file')
    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise StereoError(f'{path} is over 16 MB, too large for a calibration, recipe or index')
    try:
        return path.read_text('utf-8-sig')
    except UnicodeDecodeError:
        raise StereoError(f'{path} is not UTF-8 text; save it as UTF-8') from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a YAML mapping with every value as text. Tags are ignored, so no code can run."""
    text = re.sub(r'^%YAML:', '#', read_text(path), flags=re.MULTILINE)  # OpenCV's header.
    try:
        values = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise StereoError(f'{path} is not valid YAML: {" ".join(str(error).split())}') from None
    if not isinstance(values, dict):
        raise StereoError(f'{path} must hold `field: value` lines')
    return values


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = collections.Counter(key.value for key, _ in node.value)
            raise yaml.YAMLError(f'{keys.most_common(1)[0][0]} is given twice')
        return mapping
