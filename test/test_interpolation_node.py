"""Real interpolation_node processes."""

import numpy as np
from sliding import sliding


def connect(probe, inputs, outputs, **parameters):
    process = probe.start('interpolation_node', device='cpu', **parameters)
    publishers = [probe.node.create_publisher(kind, topic, 5) for topic, kind in inputs.items()]
    probe.listen(outputs)
    probe.wait(lambda: probe.status and all(p.get_subscription_count() for p in publishers), 400)
    probe.spin(1)
    return process, publishers


def test_one_camera(probe):
    from probe import pixels
    from sensor_msgs.msg import CameraInfo, Image

    outputs = {'image_interpolated': Image, 'camera_info_interpolated': CameraInfo}
    process, (camera, info) = connect(
        probe, {'image': Image, 'camera_info': CameraInfo}, outputs, factor=4
    )
    probe.images, (images, infos) = [camera], probe.received.values()
    info.publish(CameraInfo(width=90, height=60))
    probe.wait_for_report('/image has a publisher that sends nothing')

    def send(stamp, shift, **options):
        probe.stamp = stamp * 10**8
        probe.send_image(0, sliding(shift), encoding='bgr8', padding=2, **options)

    def answered(count):
        probe.wait(lambda: probe.stamp in images and probe.figures['answered'] == str(count), 400)

    send(100, 0)
    answered(1)
    send(108, 8)
    answered(2)
    send(109, 8, changes={'height': 61})
    send(50, 0)  # Time goes back.
    answered(3)
    assert list(images) == list(infos) == [n * 10**8 for n in (100, 102, 104, 106, 108, 50)]
    assert {message.encoding for message in images.values()} == {'bgr8'}
    assert images[108 * 10**8].step == 272 and infos[102 * 10**8].width == 90
    for shift in (2, 4, 6):
        made = pixels(images[(100 + shift) * 10**8])[..., ::-1]
        assert np.abs(made - 1.0 * sliding(shift))[:, 8:-8].mean() < 5
    assert probe.figures['dropped_malformed'] == '1'

    probe.stamp += 1000  # No machine fits a frame into a microsecond.
    probe.send_image(0, sliding(1), encoding='bgr8')
    probe.wait_for_report('factor lowered from 4 to 1')
    assert list(images)[6:] == [probe.stamp] and process.poll() is None


def test_stereo(probe):
    from probe import SIDES, pixels
    from sensor_msgs.msg import Image
    from stereo_msgs.msg import DisparityImage

    from st_stereo_ros.messages import encode

    inputs, outputs = (
        {f'{side}/{image}': Image for side in SIDES} | {disparity: DisparityImage}
        for image, disparity in (
            ('image_rect', 'disparity'),
            ('image_interpolated', 'disparity_interpolated'),
        )
    )
    _, (*probe.images, publisher) = connect(probe, inputs, outputs, stereo=True)
    for count, (shift, depth) in enumerate([(0, 5.0), (8, 4.0)], 1):
        probe.stamp += 8 * 10**8
        values = np.full((60, 90), 50 / depth, np.float32)
        values[:20] = -1
        header = probe.header()
        probe.send_image(0, sliding(shift))
        probe.send_image(1, sliding(shift + 10), 600_000)
        image = encode.image(header, values)
        publisher.publish(DisparityImage(header=header, image=image, f=100.0, t=0.5))
        probe.wait(lambda count=count: probe.figures['answered'] == str(count), 400)
    probe.wait(lambda: all(len(store) == 3 for store in probe.received.values()))
    left, right, disparity = (store[probe.stamp - 4 * 10**8] for store in probe.received.values())
    for message, shift in ((left, 4), (right, 14)):
        assert np.abs(pixels(message) - 1.0 * sliding(shift))[:, 8:-8].mean() < 5
    made = pixels(disparity.image)
    assert (made[:20] == -1).all() and (disparity.f, disparity.t) == (100, 0.5)
    np.testing.assert_allclose(50 / made[22:-2, 8:-8], 4.5, rtol=1e-4)
