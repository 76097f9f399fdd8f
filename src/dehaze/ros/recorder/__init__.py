"""The recorder node, which the dehaze_recorder package runs."""
