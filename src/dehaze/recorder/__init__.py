"""The import path of the recorder's launch description. The node is in dehaze.ros.recorder."""
