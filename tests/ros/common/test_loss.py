from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze.ros.common.loss import LossCounter


@given(st.sets(st.integers(1, 60), min_size=1), st.integers(0, 60))
def test_loss_in_both_dds_event_and_sequence_gap_is_counted_once(numbers, reported):
    loss, missing = LossCounter("/image"), max(numbers) - min(numbers) + 1 - len(numbers)
    for number in sorted(numbers):
        loss.on_publisher_count(1)
        loss.on_message(number)
    loss.on_message_lost(SimpleNamespace(total_count=min(reported, missing)))
    loss.on_new_subscription()
    loss.on_message(1000)
    assert loss.count == missing


@pytest.mark.parametrize("unsupported", [None, 2**64 - 1])
def test_without_sequence_numbers_the_count_is_a_lower_bound(unsupported):
    loss = LossCounter("/image")
    loss.on_publisher_count(1)
    loss.on_message(1)
    assert not loss.is_lower_bound
    for number in (unsupported, unsupported, 4):
        loss.on_message(number)
    assert loss.count == 0 and loss.is_lower_bound
    loss.on_message_lost(SimpleNamespace(total_count=3))
    assert loss.format_warning().startswith("at least 3 messages of /image were lost")


def test_sequence_numbers_of_second_publisher_are_not_counted_as_loss():
    loss = LossCounter("/image")
    for publishers, numbers in ((1, [500, 501, 1, 502]), (2, [2, 503, 3]), (1, [504, 505])):
        loss.on_publisher_count(publishers)
        for number in numbers:
            loss.on_message(number)
    assert loss.count == 0
