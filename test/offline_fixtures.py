"""What the tests of `run` and `convert` share."""

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from samples import write_kitti_bag

from st_stereo_ros import cli
from st_stereo_ros.data.images import write_image
from st_stereo_ros.settings import PipelineSettings
from st_stereo_ros.stream import pipeline


@pytest.fixture
def shared_estimator(monkeypatch, estimator):
    """Load and compile the model once."""
    monkeypatch.setattr(pipeline, 'StereoEstimator', lambda **_: estimator)


@pytest.fixture
def command(capfd, monkeypatch, tmp_path, shared_estimator):
    """Run a command line in the test's folder. Return its error, which must be one line."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert cli.main(line.split()) == status
        last = ''.join(capfd.readouterr().err.splitlines()[-1:])
        assert not status or last.startswith('st-stereo: ')
        return last

    return run


@pytest.fixture
def bag(tmp_path, frames):
    return write_kitti_bag(tmp_path / 'in.bag', frames[:3], 'ros1')


@pytest.fixture
def views(tmp_path, frames):
    for index, frame in enumerate(frames[:2]):
        write_image(tmp_path / f'l/cam0_{index + 9}.png', frame.left)
        write_image(tmp_path / f'r/cam1_{index + 9}.png', frame.right)


@pytest.fixture(scope='module')
def live(frames):
    """What the node's pipeline makes of the first frames."""
    return list(map(pipeline.DepthPipeline(PipelineSettings(device='cpu')), frames[:3]))


def read_bag(path):
    """Return the messages by topic, once two independent readers agree on them by the index."""
    found, plain = {}, []
    with AnyReader([path]) as reader:
        for connection, time, data in reader.messages():
            found.setdefault(connection.topic, []).append(
                reader.deserialize(data, connection.msgtype)
            )
            plain.append((connection.topic, time, data))
        assert all(each.msgcount == len(found[each.topic]) for each in reader.connections)
    with next(path.glob('*.mcap')).open('rb') as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().statistics.message_count == len(plain)
        assert [(c.topic, m.log_time, m.data) for _, c, m in reader.iter_messages()] == plain
    return found


def pixels(image):
    return image.data.view(np.float32).reshape(image.height, image.width)
