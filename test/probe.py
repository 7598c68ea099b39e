"""A camera and a listener around real node processes."""

import array
import contextlib
import dataclasses
import itertools
import os
import subprocess
import time

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from samples import compressed, image_fields
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from st_stereo_ros.messages import decode, encode
from st_stereo_ros.messages.outputs import TOPICS
from st_stereo_ros.nodes.demo import running
from st_stereo_ros.settings import StereoNodeSettings

SIDES = ('left', 'right')
FRAME = 'test_optical_frame'
PERIOD = 100_000_000
_numbers = itertools.count()


def pixels(message):
    kind = {'32FC1': np.float32, '16UC1': np.uint16}.get(message.encoding, np.uint8)
    return np.frombuffer(message.data, kind).reshape(message.height, message.width, -1).squeeze()


def points(message):
    return np.frombuffer(message.data, np.float32).reshape(message.height, message.width, 4)


class Probe(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.namespace = f'/test_{os.getpid()}_{next(_numbers)}'
        self.node = rclpy.create_node('probe', namespace=self.namespace)
        self.callback(self.node.destroy_node)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self.log_path, self._log_start = folder / 'nodes.log', 0
        self.log_file = self.enter_context(self.log_path.open('ab'))
        self.stamp, self.status, self.received = 100 * 10**9, None, {}
        self.images, self.infos, self._changed = [], [], set()
        self.node.create_subscription(DiagnosticArray, '/diagnostics', self._on_status, 10)

    def _on_status(self, report):
        if report.status[0].name.startswith(f'{self.namespace[1:]}/'):
            self.status = report.status[0]

    @property
    def figures(self):
        return {item.key: item.value for item in self.status.values}

    @property
    def log(self):
        return self.log_path.read_bytes()[self._log_start :].decode()

    def start(self, executable, **parameters):
        output = {'stdout': self.log_file, 'stderr': subprocess.STDOUT}
        return self.enter_context(running(executable, self.namespace, parameters, **output))

    def start_stereo_node(self, **parameters):
        self.process = self.start('stereo_node', **parameters)

    def listen(self, kinds=None):
        subscriptions = []
        for topic, kind in (kinds or {t: kind for t, (kind, _) in TOPICS.items()}).items():
            store = self.received[topic] = {}

            def keep(message, store=store):
                store[decode.stamp(message)] = message

            subscriptions.append(self.node.create_subscription(kind, topic, keep, 20))
        return subscriptions

    def connect(self, qos=5, info_qos=5, kind=Image, topic='image_rect', listen=True):
        """Become a new camera, and wait until the stereo node has subscribed to it."""
        for publisher in self.images + self.infos:
            self.node.destroy_publisher(publisher)
        self.images = [self.node.create_publisher(kind, f'{s}/{topic}', qos) for s in SIDES]
        self.infos = [
            self.node.create_publisher(CameraInfo, f'{s}/camera_info', info_qos) for s in SIDES
        ]
        if listen and not self.received:
            self.listen()
        self.wait(lambda: all(p.get_subscription_count() for p in self.images + self.infos))
        self.spin(1)

    def spin(self, seconds):
        end = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= end, seconds + 5)

    def wait(self, condition, seconds=150):
        end = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < end, f'timed out; the log:\n{self.log}'
            self._executor.spin_once(timeout_sec=0.005)

    def wait_for_report(self, text):
        """Wait for a diagnostic message, and for the same in the log."""
        self.wait(lambda: self.status and text in self.status.message and text in self.log, 90)

    def header(self, offset=0):
        return Header(stamp=encode.time(self.stamp + offset), frame_id=FRAME)

    def send_calibration(self, calibration):
        for publisher, camera in zip(self.infos, dataclasses.astuple(calibration), strict=True):
            publisher.publish(encode.camera_info(self.header(-7), type(calibration.left)(*camera)))
        self.spin(0.15)

    def send_image(self, side, rgb, offset=0, encoding='rgb8', changes=None, **options):
        if self.images[side].msg_type is CompressedImage:
            fields = {'format': 'rgb8; jpeg compressed bgr8', 'data': compressed(rgb, '.jpg')}
        else:
            fields = image_fields(rgb, encoding, **options)
        fields |= changes or {}
        fields['data'] = array.array('B', fields['data'])
        header = self.header(offset)
        header.frame_id = (FRAME, 'right_optical_frame')[side]  # As most drivers have it.
        self.images[side].publish(self.images[side].msg_type(header=header, **fields))

    def send(self, frame, skew=0, calibrate=True, **options):
        self.stamp += PERIOD
        if calibrate:
            self.send_calibration(frame.calibration)
        self.send_image(0, frame.left, **options)
        self.send_image(1, frame.right, skew, **options)

    def collect(self):
        self.wait(lambda: all(self.stamp in store for store in self.received.values()))
        return {topic: store.pop(self.stamp) for topic, store in self.received.items()}

    def answer(self, frame, **options):
        self.send(frame, **options)
        return self.collect()

    def depth(self, frame, **options):
        return pixels(self.answer(frame, **options)['depth/image'])

    def call(self, kind, name, **request):
        client = self.node.create_client(kind, f'stereo_node/{name}')
        assert client.wait_for_service(60)
        self.spin(0.1)
        future = client.call_async(kind.Request(**request))
        self.wait(future.done)
        self.node.destroy_client(client)
        return future.result()

    def set(self, **values):
        parameters = [Parameter(k, value=v).to_parameter_msg() for k, v in values.items()]
        result = self.call(
            SetParametersAtomically, 'set_parameters_atomically', parameters=parameters
        )
        if result.result.successful:
            self._changed |= values.keys()
        return result.result

    def restore_parameters(self):
        if self._changed:
            defaults = StereoNodeSettings(device='cpu')
            assert self.set(**{name: getattr(defaults, name) for name in self._changed}).successful
            self._changed.clear()

    def begin_test(self):
        self.stamp += 50 * PERIOD
        self._log_start = self.log_path.stat().st_size
        for store in self.received.values():
            store.clear()
