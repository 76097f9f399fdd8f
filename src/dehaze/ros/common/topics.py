"""Resolution of topic names that are derived from an image topic."""

from rclpy.node import Node


def select_sibling_topic(node: Node, name: str, derived_topic: str) -> str:
    """Select `name` if the user remapped it, and otherwise `derived_topic`."""
    is_remapped = node.resolve_topic_name(name) != node.resolve_topic_name(name, only_expand=True)
    return name if is_remapped else derived_topic
