"""Endurance checks of a real stereo_node, for `make soak`. They take eleven minutes."""

import os
import re
import signal
import time
from pathlib import Path

import numpy as np
from probe import PERIOD
from sensor_msgs.msg import PointCloud2

from st_stereo_ros.data.synthetic.drive import GeneratedDrive
from st_stereo_ros.memory import reuse_freed_memory
from st_stereo_ros.messages import decode, encode

MINUTES = float(os.environ.get('SOAK_MINUTES', 10))


def megabytes(process):
    status = Path(f'/proc/{process.pid}/status').read_text()
    return int(re.search(r'VmRSS:\s*(\d+)', status)[1]) / 1024


def test_three_times_too_fast(probe):
    reuse_freed_memory()  # Page faults in this process would count as the node's latency.
    frames = list(GeneratedDrive((1242, 375), frames=5))
    frames += frames[-2:0:-1]
    messages = [[encode.image(probe.header(), i) for i in (f.left, f.right)] for f in frames]
    sent, latencies = {}, []

    def on_cloud(cloud):
        latencies.append(time.monotonic() - sent[decode.stamp(cloud)])

    def send():
        probe.stamp += PERIOD // 3
        sent[probe.stamp] = time.monotonic()
        for publisher, message in zip(probe.images, messages[len(sent) % 8], strict=True):
            message.header = probe.header()
            publisher.publish(message)

    probe.node.create_subscription(PointCloud2, 'points2', on_cloud, 2)
    probe.start_stereo_node()
    probe.connect(listen=False)
    probe.send_calibration(frames[0].calibration)
    for _ in range(30):
        send()
        probe.wait(lambda: len(latencies) == len(sent))
    unloaded = np.median(latencies[5:])
    latencies.clear()

    probe.node.create_timer(unloaded / 3, send)
    memory = []
    for _ in range(10):
        probe.spin(MINUTES * 6)
        memory.append(megabytes(probe.process))
    interrupted = time.monotonic()
    probe.process.send_signal(signal.SIGINT)
    status, leaving = probe.process.wait(10), time.monotonic() - interrupted
    typical, worst = np.quantile(latencies, (0.5, 0.99))
    print(
        f'\none pair at a time: {unloaded * 1000:.0f} ms; fed at {3 / unloaded:.0f} Hz, got '
        f'{len(latencies) / MINUTES / 60:.1f} Hz with median {typical * 1000:.0f} ms, 99th '
        f'percentile {worst * 1000:.0f} ms\nMB: {np.round(memory)}; exit in {leaving:.2f} s'
    )
    assert max(memory[5:]) < max(memory[:5]) + 20 and worst < 2 * unloaded
    assert status == 0 and leaving < 2


def test_a_thousand_malformed_messages(node, frames):
    faults = [{'data': b''}, {'step': 1}, {'encoding': '?'}, {'width': 0}, {'height': 2**31}]
    before = int(node.figures['dropped_malformed'])
    for index in range(250):
        for offset in range(4):
            node.send_image(
                offset % 2, frames[0].left, offset, changes=faults[(index + offset) % 5]
            )
        assert np.isfinite(node.depth(frames[index % 8], calibrate=False)).mean() > 0.5
    node.wait(lambda: int(node.figures['dropped_malformed']) == before + 1000, 10)
