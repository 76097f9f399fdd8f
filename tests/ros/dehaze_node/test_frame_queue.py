import time

from dehaze.ros.dehaze_node.frame_queue import LatestFrameQueue


def test_slow_consumer_gets_only_latest_frame():
    frames = LatestFrameQueue()
    for index in range(8):
        frames.put(index)
    time.sleep(0.05)
    assert (frames.get(), frames.dropped_count) == (7, 7)
    frames.close()
    assert frames.get() is None
