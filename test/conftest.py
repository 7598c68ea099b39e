import os
import platform
from pathlib import Path

import pytest

from st_stereo_ros.data.synthetic.drive import GeneratedDrive

pytest_plugins = ['offline_fixtures']


@pytest.fixture(scope='session', autouse=True)
def private_cache(tmp_path_factory):
    """Compile into a cache that all of the run's processes share, and no user's."""
    os.environ['XDG_CACHE_HOME'] = os.environ.get('ST_STEREO_TEST_CACHE') or str(
        tmp_path_factory.mktemp('cache')
    )


@pytest.fixture(scope='session')
def data():
    if not os.environ.get('ST_STEREO_DATA'):
        pytest.skip('ST_STEREO_DATA does not name a folder of benchmarks')
    return Path(os.environ['ST_STEREO_DATA'])


@pytest.fixture(scope='session')
def drive():
    """One size for nearly all tests, as each size is compiled. It is no multiple of 32."""
    return GeneratedDrive((380, 150), frames=8)


@pytest.fixture(scope='session')
def frames(drive):
    return list(drive)


@pytest.fixture(scope='session')
def estimator():
    from st_stereo_ros import StereoEstimator

    return StereoEstimator(device='cpu')


@pytest.fixture(scope='session')
def ros():
    if (platform.system(), platform.machine()) != ('Linux', 'x86_64'):
        pytest.importorskip('rclpy')  # Where ROS wheels exist, a missing ROS is a failure.
    import rclpy

    from st_stereo_ros.nodes.demo import isolate
    from st_stereo_ros.nodes.transport import prefer_large_messages

    isolate()
    prefer_large_messages()
    rclpy.init(args=[])
    yield
    rclpy.try_shutdown()


@pytest.fixture
def probe(ros, tmp_path):
    """A camera and a listener, with no stereo node yet."""
    from probe import Probe

    with Probe(tmp_path) as made:
        yield made


@pytest.fixture(scope='module')
def shared_node(ros, tmp_path_factory, frames):
    from probe import Probe

    with Probe(tmp_path_factory.mktemp('node')) as made:
        made.start_stereo_node(device='cpu')
        made.connect()
        made.answer(frames[0])
        yield made


@pytest.fixture
def node(shared_node):
    """A running stereo node on default settings, without history."""
    shared_node.begin_test()
    yield shared_node
    shared_node.restore_parameters()
    assert shared_node.process.poll() is None
