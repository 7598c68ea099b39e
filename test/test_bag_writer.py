"""The bag writer, against the library that it takes a short cut around."""

import numpy as np
import pytest
from rosbags.rosbag2 import Reader

from st_stereo_ros.geometry.rig import StereoRig
from st_stereo_ros.messages import encode
from st_stereo_ros.messages.depth import MESSAGES, Outputs
from st_stereo_ros.messages.types import for_bag, typestore
from st_stereo_ros.offline.bag_writer import BagWriter
from st_stereo_ros.settings import StereoNodeSettings
from st_stereo_ros.stream.pipeline import DepthFrame


@pytest.mark.parametrize('seed', range(8))
def test_large_messages_are_written_as_rosbags_would(seed, tmp_path):
    rng = np.random.default_rng(seed)
    header = encode.header(5, 'ÿ' * int(rng.integers(20)), for_bag)
    shape = tuple(rng.integers(70, 90, 2))
    pixels = rng.integers(250, 256, (*shape, 3), np.uint8)
    maps, masks = rng.random((2, *shape), np.float32), rng.random((2, *shape)) > 0.5
    frame = DepthFrame(pixels, StereoRig(9.0, 9.0, 4.0, 4.0, 1.0), *maps, *masks, (0, 9))
    outputs = Outputs(header, frame, StereoNodeSettings())
    messages = {f'/{topic}': make(outputs) for topic, (_, make) in MESSAGES.items()}
    bag = BagWriter(tmp_path, {topic: each.__msgtype__ for topic, each in messages.items()})
    bag.write(5, messages)
    bag.close()
    with Reader(tmp_path) as reader:
        found = {connection.topic: bytes(data) for connection, _, data in reader.messages()}
    assert found == {
        topic: bytes(typestore().serialize_cdr(each, each.__msgtype__))
        for topic, each in messages.items()
    }
