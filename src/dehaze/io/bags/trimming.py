"""The messages from before a time range that a copy of that range still needs."""

import re

from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import QOS_KEY, TF_MESSAGE, Channel, Record

# 1 is TRANSIENT_LOCAL. `normalize_qos` has converted policy names to integers.
_TRANSIENT_LOCAL = re.compile(r"\bdurability: 1\b")


def _is_latched(channel: Channel) -> bool:
    return (
        channel.get_property("latching") == "1"
        or bool(_TRANSIENT_LOCAL.search(channel.get_property(QOS_KEY)))
        or channel.topic.endswith("tf_static")
    )


def read_latched_records(bag: BagReader, start_ns: int) -> list[Record]:
    """Return the state that was published once before `start_ns`, with that as its log time.

    Returns:
        The last message of each topic that is latched or has only one message. Static transforms
        accumulate, so each distinct one is returned.
    """
    topics = {
        channel.topic
        for channel in +bag.message_counts
        if _is_latched(channel) or bag.count_messages(channel.topic) == 1
    }
    records: dict[tuple[Channel, bytes], Record] = {}
    for record in bag.read_records(topics, range(start_ns)):
        payload = bytes(record.payload)
        key = record.channel, payload if record.channel.ros2_type == TF_MESSAGE else b""
        records.pop(key, None)
        records[key] = record._replace(log_ns=start_ns, payload=payload)
    return list(records.values())
