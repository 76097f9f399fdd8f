from unittest.mock import Mock

import numpy as np

from dehaze.io.ros_messages import cdr
from dehaze.pipeline.result import DehazeResult
from dehaze.ros.dehaze_node.processed_frame import ProcessedFrame

HEADER = cdr.Header(0, 0, "camera")
HAZY = np.full((4, 4, 3), 100, np.uint8)


def test_output_is_rendered_on_demand_and_shared_with_preview():
    render = Mock(return_value=HAZY + 1)
    frame = ProcessedFrame(HEADER, HAZY, DehazeResult(render), Mock())
    assert frame.is_unchanged() is None and render.call_count == 0
    assert np.array_equal(frame.create_preview(), np.hstack([HAZY, frame.get_dehazed()]))
    assert frame.is_unchanged() is False and render.call_count == 1


def test_render_error_is_reported_once_and_input_passes_through():
    on_error = Mock()
    frame = ProcessedFrame(HEADER, HAZY, DehazeResult(Mock(side_effect=MemoryError)), on_error)
    assert np.array_equal(frame.get_dehazed(), HAZY)
    assert np.array_equal(frame.create_preview(), np.hstack([HAZY, HAZY]))
    assert on_error.call_count == 1
