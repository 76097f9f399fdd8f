import numpy as np
from support.camera import FakeCamera, set_parameters
from support.ros import create_image_message, get_message_pixels

from dehaze import Dehazer


def test_12_bit_camera_is_visible_in_output_preview_and_pass_through(ros, foggy):
    ros.start("node", smoothing=False, look="inspect")
    previews = ros.subscribe("dehazed/preview")
    camera = FakeCamera(ros, foggy.hazy)
    samples = np.rint(foggy.hazy * (4095 / 255)).astype(np.uint16)

    output = camera.send_and_receive(create_image_message(samples, "rgb16", 200))
    full_range = np.rint(samples * (65535 / 4095)).astype(np.uint16)
    assert output.encoding == "rgb8"
    assert np.abs(get_message_pixels(output) - Dehazer()(full_range) / 257).max() < 0.6

    (preview, *_) = ros.wait_until(
        lambda: [message for message in previews if message.header == output.header],
        lambda: camera.send(create_image_message(samples, "rgb16", 200)),
    )
    assert np.array_equal(
        get_message_pixels(preview), np.hstack([foggy.hazy, get_message_pixels(output)])
    )

    assert set_parameters(ros, enabled=False).successful
    dark_output = camera.send_and_receive(create_image_message(samples[..., 1] // 8, "16UC1", 201))
    assert np.abs(get_message_pixels(dark_output) - foggy.hazy[..., 1:2] / 8).max() < 0.6
    ros.wait_for_status(lambda status: status["input_bit_depth"] == "12")
