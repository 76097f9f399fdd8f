"""The effect of dehazing on an object detector, and the node settings that suit it."""
